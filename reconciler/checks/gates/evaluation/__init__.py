"""The evaluation gate: asks the fleet's cases, grades the replies, and compares them with a baseline's."""
