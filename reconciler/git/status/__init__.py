"""The status branch, which holds what the loop did."""
