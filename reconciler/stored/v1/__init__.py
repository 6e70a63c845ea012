"""Format 1: frozen shapes of what is stored, and their converters to and from the core's types.

The names and the order of a shape's fields are the format, so they never change. A field that is added has a default,
and is left out while it is unset.
"""
