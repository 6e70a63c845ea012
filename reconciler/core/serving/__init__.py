"""What the loop does for a revision that takes traffic: repairs, health, measurements and publishing."""
