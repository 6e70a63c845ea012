"""The control loop: one pass, the runner that repeats it, and the adapters around both."""
