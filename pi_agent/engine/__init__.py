"""The wiring: joins a session, a provider and plugins to the loop."""
