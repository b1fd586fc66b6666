"""What the agent can do out of the box, as plugins like any other."""
