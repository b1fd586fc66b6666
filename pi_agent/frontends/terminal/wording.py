"""Rewords the agent's own messages for someone who sits at the terminal.

The engine words each message once, for the model or for any interface. Here the model's instructions are dropped, and
advice names the slash command. Only whole known phrases change, and a command's own output never comes here.

Each phrase is copied from the source, with `{}` for a part that varies. A test fails if the source no longer has it.
"""

import re

FOR_THE_MODEL = {
    " Do not look for another way to do the same.": "",
    " Change course, or the run stops.": "",
    " Raise timeout, or use background=true.": "",
    " If the task needs this, call bash with unsandboxed=true, which asks the user.": "",
    " Send it again, in smaller parts.": "",
    " Do the task yourself.": "",
    "so nothing was written. Read it again.": "so nothing was written.",
    "\nUse edit, or read the whole file again and then write.": "",
    "has changed since you read it": "has changed since the model read it",
    "are not ticked off. Do them, or tell the user why you stop": "are not ticked off",
    "[That is the end of its output. job({}) has more.]": "/jobs {} has more.",
    "The user has now allowed that: run again what needed it.": "You have now allowed that.",
    "The user interrupted while this call ran, so it may have done part of its work.": "Interrupted.",
    "The time limit interrupted while this call ran, so {}": "Stopped at the time limit.",
    "The user interrupted before this call ran.": "It did not run.",
    "The time limit interrupted before this call ran.": "It did not run.",
    "The user refused ({}), and said:": "You refused, and said:",
    "The user refused ({}).": "You refused.",
    "The user refused this job": "You refused this job",
    "The user can ": "You can ",
    "Only the user can ": "Only you can ",
    "The user has not agreed. They can ": "You have not agreed. You can ",
    "was stopped by the user": "was stopped",
    "Write it in {}, and tell the user to run": "A skill that is written in {} is shared with",
    "Ask the user to set ": "You need to set ",
    "Ask the user to install ": "You need to install ",
    "Awaiting the user's": "Awaiting your",
    "the user's own skills": "your own skills",
    "Tell the user: `": "To approve it: `",
}
FOR_THE_SHELL = {
    "--permissions changes that": "/permissions changes that",
    "with --permissions.": "with /permissions.",
    "`pi-agent trust`, or load for one run with --trust": "/trust",
    "`pi-agent trust`": "/trust",
    "`pi-agent skills add {}`": "/skills add {}",
    "`pi-agent skills enable {}`": "/skills enable {}",
    "`pi-agent mcp add`, or with /mcp add in a session": "/mcp add",
    "Use /{}, or run `pi-agent {}`": "Use /{}",
    ", or add --pass-env": ", or add it to pass_env in /settings",
    "Allow it with --pass-env {}.": "Add it to pass_env in /settings.",
    "unknown, so --max-cost": "unknown, so max_cost",
    "`pi-agent models`": "/model",
    "`pi-agent sessions tree {}`": "/tree",
    "`pi-agent sessions list --all` lists the sessions": "/resume lists this project's sessions",
    ", or `pi-agent sessions branch {}`": "",
    "Add --fork to continue in a copy": "Close it there first, or copy it with !pi-agent sessions fork ID",
    "There is no command /{}. Choose from: {}": "There is no command /{}. /help lists them.",
    " (--max-turns).": " (max_turns in /settings).",
    " (--max-cost).": " (max_cost in /settings).",
}

# The commands whose reports hold advice. Others may show a diff or a model's answer, which must stay as it is.
_ADVISING_COMMAND = re.compile(r"/(skills( list)?$|(mcp|model|take|tree|trust)\b)")


def report_of(command_line: str, report: str) -> str:
    """What a slash command has answered, with slash commands in its advice."""
    return with_slash_commands(report) if _ADVISING_COMMAND.match(command_line) else report


def with_slash_commands(message: str) -> str:
    """A message whose advice names flags or shell commands, with the slash commands that do the same."""
    return _reworded(message, FOR_THE_SHELL)


def for_the_user(message: str) -> str:
    """A message that was worded for the model, as the user should read it."""
    return with_slash_commands(_reworded(message, FOR_THE_MODEL))


def pattern_for(phrase: str) -> str:
    """A regular expression that finds a phrase. A `{}` at its end takes the rest of the line."""
    pattern = "(.+?)".join(map(re.escape, phrase.split("{}")))
    if phrase.endswith("{}"):
        pattern += r"(?=\n|$)"
    return pattern


def _reworded(message: str, phrases: dict[str, str]) -> str:
    """Replace each phrase. A `{}` in the replacement gets what the phrase's first `{}` stood for."""
    for phrase, replacement in phrases.items():
        start = phrase.partition("{}")[0]
        if start in message:
            message = re.sub(pattern_for(phrase), replacement.replace("{}", r"\g<1>"), message)
    return message
