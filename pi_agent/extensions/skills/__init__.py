"""Loads skills from disk, and decides which version of each is live."""
