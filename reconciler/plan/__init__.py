"""The forecast of what a change would do, and the report of it."""
