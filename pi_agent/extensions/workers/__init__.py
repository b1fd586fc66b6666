"""The processes in which skills run, and the plugins that stand for them in the agent."""
