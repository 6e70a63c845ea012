"""Format 1: frozen shapes of what is stored, and their converters to and from the core's types."""
