"""From a sweep file to cells, methods and blocks of work."""
