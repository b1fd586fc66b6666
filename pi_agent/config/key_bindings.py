"""The terminal's keys: the actions that have one, how a key is written, and the check of `[keys]`."""

import re
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from pi_agent.core.errors import AgentError, suggest


class Action(NamedTuple):
    default_keys: tuple[str, ...]
    about: str


ACTIONS = {
    "send": Action(("enter",), "Send. While the agent works, steer it."),
    "follow_up": Action(("alt-enter",), "Queue a follow-up."),
    "take_back": Action(("alt-up",), "Take queued text back."),
    "interrupt": Action(("esc",), "Interrupt."),
    "newline": Action(("ctrl-j",), "New line. So is \\ before Enter."),
    "complete": Action(("tab",), "Accept the suggested command or file."),
    "search_history": Action(("ctrl-r",), "Search the history."),
    "external_editor": Action(("ctrl-g", "ctrl-x ctrl-e"), "Write in $EDITOR."),
    "paste_image": Action(("ctrl-v",), "Paste an image."),
    "show_result": Action(("ctrl-o",), "Show the last result in full. Again, the one before."),
    "toggle_thinking": Action(("ctrl-t",), "Hide or show thinking."),
    "next_effort": Action(("shift-tab",), "Next effort."),
    "choose_model": Action(("alt-p",), "Choose a model."),
    "suspend": Action(("ctrl-z",), "Suspend."),
    "quit": Action(("ctrl-d",), "Leave, if the editor is empty."),
}

# Other names for a key, and keys that a terminal sends as the same byte.
_SAME_KEY = {
    "escape": "esc",
    "return": "enter",
    "ctrl-[": "esc",
    "ctrl-h": "backspace",
    "ctrl-i": "tab",
    "ctrl-m": "enter",
    "shift-enter": "ctrl-j",
}
_FIXED = {"ctrl-c", "up", "down", "backspace"}
_MOVES = "up|down|left|right|home|end|pageup|pagedown|insert|delete"
_SPECIAL = rf"enter|tab|shift-tab|backspace|f[1-9]|f1[0-2]|ctrl-(?:[a-z\\\]^_]|space)|(?:ctrl-)?(?:shift-)?(?:{_MOVES})"
_CHARACTER = r"[!-Z\\-~]"  # all but `[`, since Alt-[ is how an escape sequence begins
_PRESS = rf"esc|(?:alt-)?(?:{_SPECIAL})|alt-{_CHARACTER}"  # not compiled here, as the first frame waits for this module

KeysSetting = Mapping[str, str | Sequence[str]]
Bindings = dict[str, list[str]]
"""The keys of each action and each slash command. A key is one press, or several with spaces between."""


def bindings_from(setting: KeysSetting) -> Bindings:
    """The defaults, with the user's choices in their place. Raises AgentError for a choice that cannot work."""
    bindings = {name: list(action.default_keys) for name, action in ACTIONS.items()}
    for name, keys in setting.items():
        if name not in ACTIONS and not re.match(r"/\w", name):
            raise AgentError(f"[keys] has no action {name!r}. {suggest(name, list(ACTIONS))}")
        if isinstance(keys, str):
            keys = [keys]
        bindings[name] = list(dict.fromkeys(_checked_key(key, name) for key in keys))
    if not bindings["send"]:
        raise AgentError("keys.send needs a key, or nothing could be sent.")
    _refuse_clashes(bindings)
    return bindings


def key_label(key: str) -> str:
    """A key as the help writes it, such as `Ctrl-X Ctrl-E`."""
    return key.title()


def _checked_key(written: str, action: str) -> str:
    """The key in its one spelling."""
    presses = [_usual_spelling(press) for press in written.split()]
    key = " ".join(presses)
    if len(key) == 1:
        raise AgentError(f"keys.{action}: {written!r} is needed for typing. Add ctrl- or alt- before it.")
    if not presses or not all(re.fullmatch(_PRESS, press) for press in presses):
        raise AgentError(
            f"keys.{action}: {written!r} is not a key that terminals report. "
            "Write one such as ctrl-k, alt-k, alt-enter, shift-up or f2, or [] for none."
        )
    for press in _FIXED.intersection(presses):
        raise AgentError(f"keys.{action}: {press} cannot be rebound.")
    if "esc" in presses and (key, action) != ("esc", "interrupt"):
        raise AgentError(f"keys.{action}: esc can only be the key of interrupt, as it also closes menus.")
    return key


def _usual_spelling(press: str) -> str:
    press = re.sub(r"(?<=[a-z])\+(?=.)", "-", press.lower())
    modifiers, base = re.findall(r"^((?:(?:alt|ctrl|shift)-)*)(.*)", press)[0]
    in_order = [name for name in ("ctrl", "shift") if name in modifiers]
    without_alt = "-".join([*in_order, _SAME_KEY.get(base, base)])
    without_alt = _SAME_KEY.get(without_alt, without_alt)
    return f"alt-{without_alt}" if "alt" in modifiers else without_alt


def _refuse_clashes(bindings: Bindings) -> None:
    """Two keys clash if they are the same, or if one is how the other begins."""
    owners = [(key, name) for name, keys in bindings.items() for key in keys]
    for (key, name), (other_key, other_name) in permutations(owners, 2):
        if f"{other_key} ".startswith(f"{key} "):
            raise AgentError(
                f"[keys]: {key} for {name} clashes with {other_key} for {other_name}. "
                "Give one of them another key, or [] for none."
            )
