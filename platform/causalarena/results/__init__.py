"""The Parquet record of a sweep, and the views of it."""
