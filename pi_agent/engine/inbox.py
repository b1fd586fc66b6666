"""The messages that a conversation has accepted, and the model has not yet been given."""

from collections.abc import Sequence
from dataclasses import dataclass

from pi_agent.api.context import When
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Content

MAX_FROM_ONE_SKILL = 100


@dataclass(eq=False)
class Message:
    """`sender` is the skill that it comes from, or nothing if it comes from the user.

    `typed` is the slash command that wrote it, if one did.
    """

    text: str
    attachments: Sequence[Content] = ()
    when: When = "now"
    sender: str = ""
    typed: str = ""


class Inbox:
    """Holds each message until it is in the session's log or back with the user, so an interrupt cannot lose it."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._opening: Message | None = None
        self._left_over: list[Message] = []  # the user's, from a run that did not finish

    def __contains__(self, message: Message) -> bool:
        return message in self._messages

    def add(self, message: Message) -> None:
        if message.sender and sum(other.sender == message.sender for other in self._messages) >= MAX_FROM_ONE_SKILL:
            raise AgentError(f"{MAX_FROM_ONE_SKILL} messages from this skill are already waiting for the model.")
        self._messages.append(message)

    def add_first(self, message: Message) -> None:
        """Add the prompt that is about to open a run."""
        self._opening = message
        self._messages.insert(0, message)

    def remove(self, message: Message) -> None:
        if message in self._messages:
            self._messages.remove(message)

    def due(self, when: When) -> list[Message]:
        return [message for message in self._messages if message.when == when]

    def release(self) -> None:
        """Make what waited for a prompt due, now that there is one."""
        self._left_over.clear()
        for message in self.due("next_prompt"):
            message.when = "now"

    def hold(self, sender: str) -> None:
        """Make a skill's messages wait for the user's next prompt."""
        for message in self._messages:
            if message.sender == sender:
                message.when = "next_prompt"

    def end_unfinished_run(self) -> list[str]:
        """Keep what was meant for that run from starting another. Returns the skills whose messages now wait.

        The user can still take their own words back.
        """
        self._left_over += self._take(from_user=True)
        skills = list(dict.fromkeys(message.sender for message in self._messages if message.when != "next_prompt"))
        for skill in skills:
            self.hold(skill)
        return skills

    def steering_texts(self) -> list[str]:
        steering = [message for message in self._messages if not message.sender and message is not self._opening]
        return [message.typed or message.text for message in steering]

    def take_user_texts(self) -> list[str]:
        taken = self._left_over + self._take(from_user=True)
        self._left_over = []
        return [message.typed or message.text for message in taken]

    def take_from_skills(self) -> list[Message]:
        return self._take(from_user=False)

    def _take(self, *, from_user: bool) -> list[Message]:
        taken = [message for message in self._messages if bool(message.sender) != from_user]
        self._messages = [message for message in self._messages if message not in taken]
        return taken
