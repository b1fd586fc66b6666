"""Chats with the agent. A channel skill only moves messages: everything else is here, once for all of them.

A message takes this way, and the files read best in this order:

1. `receiving.py` gets it from a `Channel`.
2. `switchboard.py` stores it in the `Inbox`, if `Pairing` knows its sender.
3. Its `Chat` hands it to a session, and puts the answer in the `Outbox`.
4. The `Courier` gives the answer to the channel.
"""
