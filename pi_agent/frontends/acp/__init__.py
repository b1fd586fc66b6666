"""The Agent Client Protocol, through which an editor hosts the agent.

`server` answers the editor's requests, and holds a `session` for each conversation. `updates` translates what that
session's agent does into what the editor shows.
"""
