"""All that the author of a skill or a plugin imports. `pi_agent` re-exports it."""
