"""The terminal's own slash commands. They are plugins, and reach the agent through the same hook as a skill's."""
