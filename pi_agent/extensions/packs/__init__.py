"""Packs: skills and prompts from a folder or a git repository, locked to their content."""
