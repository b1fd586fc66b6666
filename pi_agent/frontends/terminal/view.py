"""The parts of the terminal through which a command shows things to the user, and asks them."""

from typing import IO, cast

from prompt_toolkit.enums import EditingMode

from pi_agent.config.settings import Settings
from pi_agent.frontends.terminal.attention import Attention
from pi_agent.frontends.terminal.dialogs import Dialogs
from pi_agent.frontends.terminal.keymap import Keymap
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.frontends.terminal.transcript import Transcript, new_console


class View:
    """The screen with its editor, the scrollback, the dialogs, and the title and the bell."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.editor = screen.editor
        self.transcript = Transcript(new_console(cast(IO[str], screen), force_terminal=True))
        self.transcript.console.width = screen.size.columns
        self.dialogs = Dialogs(screen, self.transcript)
        self.attention = Attention(screen)

    def use_settings(self, settings: Settings) -> None:
        """Put the terminal's own settings into effect."""
        self.attention.settings = settings
        self.editor.use_keys(Keymap(settings.keys))
        self.screen.use_editing_mode(EditingMode(settings.editing_mode.upper()))
        key = self.editor.keymap.label("show_result")
        self.transcript.call_rows.fold_hint = f" ({key or '/show'})"
