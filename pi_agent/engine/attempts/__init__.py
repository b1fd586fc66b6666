"""Runs a conversation in a copy of the project: for `/try`, and for `run_agent(isolated=True)`."""
