"""The commands. Each imports what it needs only when it runs, so that start-up stays short."""

# Each is the click command of that name in the module of that name. Python's own words get an underscore.
SUBCOMMANDS = {
    "demo": "Watch a scripted model write a tool and use it, without a key.",
    "sessions": "List, search, branch, export and import sessions.",
    "try": "Run several attempts at a prompt at once, each in a copy of the project.",
    "skills": "List, create, test and run skills.",
    "pack": "Share skills between projects.",
    "mcp": "Add MCP servers, see their state, and sign in to them.",
    "trust": "Approve or revoke this project's code and settings.",
    "approvals": "List or remove the commands that run without a question.",
    "models": "List the models that can be used.",
    "config": "Get, set or unset a setting in your own file.",
    "doctor": "Check the set-up, and say how to mend it.",
    "clean": "Free the disk space that nothing needs.",
    "pair": "Let someone chat with the agent, or list who may.",
    "serve": "Stay running for this project: run its schedules, and answer its chats.",
    "service": "Keep `serve` running, with systemd or launchd.",
    "schedule": "Add, list and run the jobs that `serve` runs by the clock.",
    "acp": "Serve the Agent Client Protocol, for editors.",
}
