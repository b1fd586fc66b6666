"""The commands that choose the model and its effort, for this session or as the default."""

from collections.abc import Sequence

from pi_agent.api.decorators import command
from pi_agent.config.settings import EFFORTS
from pi_agent.core.errors import AgentError
from pi_agent.core.provider import Model
from pi_agent.core.text import table
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.terminal.commands.group import CommandGroup
from pi_agent.frontends.terminal.commands.saving import save_setting
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.picker import Picker
from pi_agent.frontends.terminal.screen import Screen

_AUTO = "auto"  # the effort is left to the model
_ABOUT_EFFORTS = {
    _AUTO: "The model's own choice",
    "low": "Quickest and cheapest",
    "medium": "For routine work",
    "high": "For most coding",
    "xhigh": "For hard problems",
    "max": "Slowest and dearest",
}


class ModelCommands(CommandGroup):
    """`/model` and `/effort`. Each opens a picker when it is given no argument."""

    @command
    async def model(self, name: str) -> str | None:
        """Choose the model."""
        agent = self._agent
        if name:
            agent.set_model(name)
            return agent.describe_model()
        title = "Model (prices are for a million tokens; for another, /model PROVIDER/ID)"
        picker = _SavingPicker(self._view.screen, title, model_choices(agent), agent.model.name)
        chosen = await self._view.dialogs.show(picker)
        if not chosen:
            return None
        agent.set_model(chosen)
        if picker.saves:
            return f"{agent.describe_model()} {await save_setting(agent.paths, 'model', chosen)}"
        return agent.describe_model()

    @command
    async def effort(self, level: str) -> str | None:
        """Choose how hard the model thinks."""
        agent = self._agent
        if not agent.model.efforts:
            raise AgentError(f"{agent.model.name} has no levels of effort.")
        levels = [_AUTO, *(item for item in EFFORTS if item in agent.model.efforts)]
        now = agent.effort or _AUTO
        if level == "next":  # from a key, and the status line shows the result
            position = levels.index(now) if now in levels else 0
            self._set_effort(levels[(position + 1) % len(levels)])
            return None
        if level:
            return self._set_effort(level)
        choices = [Choice(item, item, _ABOUT_EFFORTS[item]) for item in levels]
        picker = _SavingPicker(self._view.screen, "Effort", choices, now)
        chosen = await self._view.dialogs.show(picker)
        if not chosen:
            return None
        report = self._set_effort(chosen)
        if picker.saves:
            return f"{report} {await save_setting(agent.paths, 'effort', agent.effort)}"
        return report

    def _set_effort(self, level: str) -> str:
        self._agent.set_effort(None if level == _AUTO else level)
        return f"The effort is {level}."


class _SavingPicker(Picker):
    """`saves` says whether the user wants the choice to be the default as well."""

    hint = "Type to search · Enter uses it now · Ctrl-S also saves it as default · Esc"

    def __init__(self, screen: Screen, title: str, choices: Sequence[Choice], start: str) -> None:
        super().__init__(screen, title, choices, start)
        self.saves = False
        self._keys.add("c-s")(self._accept_and_save)

    def _accept_and_save(self, _: object) -> None:
        self.saves = bool(self._choices)
        self._accept()


def model_choices(agent: InterfaceAgent) -> list[Choice]:
    """The model in use and those that are set up, each with its window and its price."""
    ready = [source for source in agent.providers.values() if not source.needs]
    models = [source.describe(model_id) for source in ready for model_id in source.model_ids]
    if agent.model.name not in [model.name for model in models]:
        models.insert(0, agent.model)
    notes = table([[_window(model), *_prices(model)] for model in models]).split("\n")
    return [Choice(model.name, model.name, note) for model, note in zip(models, notes, strict=True)]


def _window(model: Model) -> str:
    if model.context >= 1_000_000:
        return f"{round(model.context / 1_000_000, 2):g}M window"
    return f"{model.context / 1_000:.0f}k window"


def _prices(model: Model) -> list[str]:
    if not model.price:
        return ["no price", ""]
    return [f"{_dollars(model.price.input)} in", f"{_dollars(model.price.output)} out"]


def _dollars(amount: float) -> str:
    return f"${amount:.2f}".removesuffix(".00")
