"""Hooks, and the skills, packs and servers that implement them."""
