"""Routes: the split that each should have next, the test that judges a canary, and their records."""
