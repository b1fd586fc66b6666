"""Keeps the home's cache within its caps."""
