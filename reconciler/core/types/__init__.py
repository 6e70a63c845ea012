"""The frozen values that the policy reads and returns."""
