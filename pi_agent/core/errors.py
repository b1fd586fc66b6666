"""The error that is meant to be read."""


class AgentError(Exception):
    """A failure whose message names the cause. Users and the model see the message, never a traceback."""


def explain(error: BaseException) -> str:
    """One line for a person, from an error that is expected in normal use."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def suggest(word: str, choices: list[str]) -> str:
    """The sentence that follows a complaint about a misspelled name."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, choices, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices[:40])}."
