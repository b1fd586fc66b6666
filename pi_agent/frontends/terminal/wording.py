"""Rewords the agent's own messages for someone who sits at the terminal.

The engine words each message once, for the model or for any interface. Here the model's instructions are dropped, and
advice names the slash command. Only whole known phrases change, and a command's own output never comes here.
"""

import re

_Rules = list[tuple[str, str]]  # a pattern, and what takes its place

_FOR_THE_MODEL: _Rules = [
    (r" Do not look for another way to do the same\.", ""),
    (r" Change course, or the run stops\.", ""),
    (r" Raise timeout, or use background=true\.", ""),
    (r" If the task needs this, call bash with unsandboxed=true, which asks the user\.", ""),
    (r" Send it again, in smaller parts\.", ""),
    (r" Do the task yourself\.", ""),
    (r"(?<=so nothing was written\.) Read it again\.", ""),
    (r"\nUse edit, or read the whole file again and then write\.", ""),
    (r"has changed since you read it", "has changed since the model read it"),
    (r"(?<=are not ticked off)\. Do them, or tell the user why you stop", ""),
    (r"\[That is the end of its output\. job\((\d+)\) has more\.\]", r"/jobs \1 has more."),
    (r"The user has now allowed that: run again what needed it\.", "You have now allowed that."),
    (r"The user interrupted while this call ran, so it may have done part of its work\.", "Interrupted."),
    (r"The time limit interrupted while this call ran, so .*", "Stopped at the time limit."),
    (r"The (user|time limit) interrupted before this call ran\.", "It did not run."),
    (r"\bThe user (refused|can)\b", r"You \1"),
    (r"The user has not agreed\. They can\b", "You have not agreed. You can"),
    (r"(?<=was stopped) by the user\b", ""),
    (r"Write it in (\S+), and tell the user to run\b", r"A skill that is written in \1 is shared with"),
    (r"\b(Ask|Tell) the user to (set|install)\b", r"You need to \2"),
    (r"(?<=Awaiting )the user's|the user's(?= own skills)", "your"),
    (r"Tell the user: (?=`)", "To approve it: "),
]
_SLASH_COMMANDS: _Rules = [
    (r"--permissions(?= changes that|\.)", "/permissions"),
    (r"`pi-agent trust`(, or load for one run with --trust)?", "/trust"),
    (r"`pi-agent (skills (?:add|enable|disable|log|diff|rollback) [^`\s]+)`", r"/\1"),
    (r"`pi-agent mcp add`, or with /mcp add in a session", "/mcp add"),
    (r"(?<=Use )(/mcp login \S+), or run `pi-agent mcp login [^`]+`", r"\1"),
    (r"(?<=, or add )--pass-env\b", "it to pass_env in /settings"),
    (r"Allow it with --pass-env \w+", "Add it to pass_env in /settings"),
    (r"(?<=unknown, so )--max-cost", "max_cost"),
    (r"`pi-agent models`", "/model"),
    (r"`pi-agent sessions tree \w+`", "/tree"),
    (r"`pi-agent sessions list --all` lists the sessions", "/resume lists this project's sessions"),
    (r", or `pi-agent sessions branch [^`]+`", ""),
    (r"Add --fork to continue in a copy", "Close it there first, or copy it with !pi-agent sessions fork ID"),
    (r"(?m)^(There is no command /\S+) Choose from: .*", r"\1 /help lists them."),
    (r" \(--max-(turns|cost)\)\.", r" (max_\1 in /settings)."),
]


# The commands whose reports hold advice. Others may show a diff or a model's answer, which must stay as it is.
_ADVISING_COMMAND = re.compile(r"/(skills( list)?$|(mcp|model|take|tree|trust)\b)")


def report_of(command_line: str, report: str) -> str:
    """What a slash command has answered, with slash commands in its advice."""
    return with_slash_commands(report) if _ADVISING_COMMAND.match(command_line) else report


def with_slash_commands(message: str) -> str:
    """A message whose advice names flags or shell commands, with the slash commands that do the same."""
    return _apply(_SLASH_COMMANDS, message)


def for_the_user(message: str) -> str:
    """A message that was worded for the model, as the user should read it."""
    return with_slash_commands(_apply(_FOR_THE_MODEL, message))


def _apply(rules: _Rules, message: str) -> str:
    for pattern, replacement in rules:
        message = re.sub(pattern, replacement, message)
    return message
