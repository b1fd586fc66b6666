"""The MCP client. A run with no server imports only `servers`, and the SDK is imported once one starts.

`servers` reads the files and holds a `runner` for each server. A runner starts the `process` and keeps a `connection`
alive. `offers` turns the server's `listing` into a plugin, with its `prompts` as commands. `oauth` signs the user in,
and `elicitation` puts a server's questions to them. `manager` is behind `pi-agent mcp` and `/mcp`.
"""

USER_FILE = "mcp.json"
PROJECT_FILE = ".mcp.json"
