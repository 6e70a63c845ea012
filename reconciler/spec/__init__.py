"""The types of submissions and settings, and the loader that reads them from a fleet's files."""
