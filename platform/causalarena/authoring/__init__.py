"""Scaffolds, descriptions, the schema of sweep files, and replays of stored fits."""
