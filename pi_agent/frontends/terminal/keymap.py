"""The keys in force, as prompt_toolkit binds them and as the help shows them."""

from pi_agent.config.key_bindings import ACTIONS, KeysSetting, bindings_from, key_label

_TOOLKIT_NAMES = {"esc": "escape", "ctrl-space": "c-@"}
_FIXED_HELP = [
    ("Esc Esc", "Open /tree."),
    ("Ctrl-C", "Interrupt, or clear the editor. Twice, leave."),
    ("@FILE", "Attach a file or an image."),
    ("!COMMAND", "Run it yourself, and show the model its output."),
    ("!!COMMAND", "The same, unseen by the model."),
]


class Keymap:
    """`bindings` has the keys of each action and slash command, with the user's `[keys]` applied."""

    def __init__(self, setting: KeysSetting) -> None:
        self.bindings = bindings_from(setting)

    def label(self, action: str) -> str:
        """The action's first key, for a hint. Empty if it has none."""
        keys = self.bindings[action]
        return key_label(keys[0]) if keys else ""

    def help_rows(self) -> list[tuple[str, str]]:
        rows = []
        for name, keys in self.bindings.items():
            about = ACTIONS[name].about if name in ACTIONS else f"Run {name}"
            if keys:
                rows.append((", ".join(map(key_label, keys)), about))
        return rows + _FIXED_HELP


def toolkit_keys(key: str) -> list[str]:
    """A key in prompt_toolkit's words. To a terminal, Alt is an Esc before the key."""
    names = []
    for press in key.split():
        if press.startswith("alt-"):
            names.append("escape")
        plain = press.removeprefix("alt-")
        names.append(_TOOLKIT_NAMES.get(plain) or plain.replace("ctrl-", "c-").replace("shift-", "s-"))
    return names
