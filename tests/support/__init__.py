"""Loopback model servers that play a script, and a runner for the real command. Nothing here imports pi_agent."""

from tests.support.loopback import KEY, Refusal
from tests.support.messages_prompt import extends
from tests.support.messages_rules import validate
from tests.support.messages_server import MessagesServer
from tests.support.script import Call, Cut, EndEarly, Hangup, HttpError, Reply, Stall, StreamError, call

__all__ = [
    "KEY",
    "Call",
    "Cut",
    "EndEarly",
    "Hangup",
    "HttpError",
    "MessagesServer",
    "Refusal",
    "Reply",
    "Stall",
    "StreamError",
    "call",
    "extends",
    "validate",
]
