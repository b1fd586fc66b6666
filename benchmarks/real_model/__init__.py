"""Gives small tasks to a real model on a local server, under pi-agent and under Pi, and counts those that are done."""
