"""`/settings`."""

from typing import TYPE_CHECKING

from pi_agent.api.decorators import command
from pi_agent.config.settings import Settings
from pi_agent.core.errors import AgentError
from pi_agent.core.text import words_of
from pi_agent.frontends.terminal.commands.group import CommandGroup
from pi_agent.frontends.terminal.commands.models import model_choices
from pi_agent.frontends.terminal.commands.saving import save_setting
from pi_agent.frontends.terminal.dialog import InputDialog
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.status import with_tilde

if TYPE_CHECKING:
    from pi_agent.config.editing import SettingsFile

_DEFAULT = "default"  # as a value, it takes the setting out of the file
_TAKE_EFFECT_AT_ONCE = ("model", "effort", "notify", "notify_after", "editing_mode", "keys")
_ABOUT = {
    "model": "The model that a new session starts with.",
    "effort": "How hard the model thinks.",
    "max_turns": "Model replies for each prompt.",
    "max_cost": "US dollars at which the agent stops to ask.",
    "permissions": "What tools may do. /permissions changes it for this session.",
    "network": "Whether commands may use the network.",
    "writable": "More folders that tools may change.",
    "hidden": "More paths that tools may not read.",
    "readable": "Hidden paths that tools may read after all.",
    "pass_env": "Credentials in the environment that commands may use.",
    "sockets": "Local services that commands may reach.",
    "checkpoints": "Whether files are recorded, for /undo and /diff.",
    "stall_timeout": "Seconds of silence after which a reply is requested again.",
    "cache_ttl": "How long Claude's prompt cache lasts.",
    "session_dir": "Where sessions are stored, relative to the project.",
    "notify": "How you are told that a long run has ended, or that a question waits.",
    "notify_after": "Seconds from which a run counts as long.",
    "editing_mode": "The keys that edit text.",
    "keys": "A key such as ctrl-k, alt-enter or f2, or [] for none.",
    "endpoints": "A model server of your own.",
    "serve": "A limit or the heartbeat of unattended work.",
}


class SettingsCommand(CommandGroup):
    """Changes the user's file. The code for that loads on first use, so that the launch does not wait for it."""

    @command
    async def settings(self, text: str) -> str | None:
        """Change your settings: /settings [KEY [VALUE]]. The value `default` takes one out."""
        key, _, typed = text.partition(" ")
        if not key or (not typed and isinstance(self._file().get(key), dict)):
            key = await self._choose_key(table=key)
        if not key:
            return None
        typed = typed.strip() or await self._ask_for_value(key)
        if not typed:
            return None
        return await self._change(key, typed)

    def _file(self) -> "SettingsFile":
        from pi_agent.config.editing import SettingsFile

        return SettingsFile(self._agent.paths)

    async def _choose_key(self, table: str) -> str:
        """Pick one of this table's settings, or of all if no table is named."""
        from pi_agent.config.editing import as_text, flattened

        file = self._file()
        values = flattened(file.get(table), f"{table}.") if table else flattened(file.values())
        if not values:
            raise AgentError(f"{table} is empty. Add to it with /settings {table}.NAME.KEY VALUE.")
        choices = [Choice(key, key, as_text(value) or "not set") for key, value in values.items()]
        return await self._view.dialogs.pick(f"Settings in {with_tilde(file.path)}", choices, preview=_about) or ""

    async def _ask_for_value(self, key: str) -> str:
        """Offer a setting's values in a picker, or else have one typed. Empty if the user leaves."""
        from pi_agent.config.editing import as_text, choices_for

        now = as_text(self._file().get(key))
        choices = [Choice(value, value) for value in choices_for(key)]
        if key == "model":
            choices = model_choices(self._agent)
            now = next((choice.value for choice in choices if choice.value.endswith(f"/{now}")), now)
        title = f"{key}: {_about(key)}"
        if choices:
            choices.append(Choice(_DEFAULT, _DEFAULT, "Take it out of the file"))
            return await self._view.dialogs.pick(title, choices, now or _DEFAULT) or ""
        title += f"\nIt is {now or 'not set'}. Type a new value, or `{_DEFAULT}`."
        return await self._view.dialogs.show(InputDialog(self._view.screen, title, [])) or ""

    async def _change(self, key: str, typed: str) -> str:
        """Save a setting, and put it into effect if that can be done now. Returns what to tell the user."""
        from pi_agent.config.editing import as_text, value_from

        agent = self._agent
        value = None
        if typed.startswith(("[", "{")):  # a list or a table, written in TOML
            value = value_from(key, [typed])
        elif typed != _DEFAULT:
            value = value_from(key, words_of(typed))
        if key == "model":
            agent.set_model(str(value or Settings().model))  # first, as it refuses a provider that does not exist
        saved = await save_setting(agent.paths, key, value)
        if key == "effort":
            agent.set_effort(value)
        if key == "model":
            change = agent.describe_model()
        elif value is None:
            change = f"{key} has its default."
        else:
            change = f"{key} = {as_text(value)}."
        if _table_of(key) not in _TAKE_EFFECT_AT_ONCE:
            return f"{change} {saved} It applies from the next start."
        self._view.use_settings(self._file().settings())
        return f"{change} {saved}"


def _table_of(key: str) -> str:
    """The table that holds a setting, or else the setting itself."""
    return key.partition(".")[0]


def _about(key: str) -> str:
    return _ABOUT.get(_table_of(key), "")
