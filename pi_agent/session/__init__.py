"""The session log, and everything that is derived from it."""
