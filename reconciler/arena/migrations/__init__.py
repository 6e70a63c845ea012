"""The migrations from an empty database to the schema in `tables.py`. A released migration is never edited."""
