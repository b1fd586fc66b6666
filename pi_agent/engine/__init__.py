"""Joins sessions, providers and plugins to the loop. Its objects are split by how long they live."""
