"""The Agent Client Protocol, through which an editor hosts the agent."""
