"""Turns a fleet's files into submissions and settings, and finds what is wrong in them."""
