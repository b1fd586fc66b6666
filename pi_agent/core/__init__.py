"""The vocabulary that every other package shares, and the loop."""
