"""What users write: the types of submissions and settings, and how files become them."""
