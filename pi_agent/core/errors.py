"""The errors that users and the model are shown, and helpers that word them."""

_LIKENESS = 0.65  # below it, one word is hardly a slip for another


class AgentError(Exception):
    """A failure whose message names the cause. Users and the model see the message, never a traceback."""


class Refused(AgentError):
    """A call did not run at all: the user, a guard or the permissions said no, or it was not valid."""


def explain(error: BaseException) -> str:
    """One line for a person, from an error that is expected in normal use."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def nearest(word: str, choices: list[str], likeness: float = _LIKENESS) -> str | None:
    """The choice that the word is most likely a slip for, if any is that alike."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, choices, n=1, cutoff=likeness)), None)


def suggest(word: str, choices: list[str], likeness: float = _LIKENESS) -> str:
    """The sentence that follows a complaint about a misspelled name."""
    match = nearest(word, choices, likeness)
    if match:
        return f"Did you mean {match!r}?"
    return f"Choose from: {', '.join(choices[:40])}." if choices else "There are none to choose from."


def suggest_command(name: str, commands: list[str]) -> str:
    """Like `suggest`, but it writes a slash command as it is typed."""
    match = nearest(name, commands)
    if match:
        return f"Did you mean /{match}?"
    return suggest(name, commands)
