"""Stores the project's files at each prompt, and brings them back."""
