"""Chats with the agent. A channel skill only moves messages: everything else is here, once for all of them.

Read `switchboard.py` first. A message goes from a `Channel` into the `Inbox`, if `Pairing` knows its sender. Its `Chat`
hands it to a session, and puts the answer in the `Outbox`, which gives it to the channel.
"""
