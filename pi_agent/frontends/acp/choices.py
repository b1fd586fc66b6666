"""What an editor can choose for a session: the permission mode, the model and the effort."""

from typing import Any

from acp import schema

from pi_agent.config.paths import Paths
from pi_agent.config.settings import EFFORTS, MODES, checked_effort, checked_mode, load_settings
from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.provider import Model, ProviderSource
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Options
from pi_agent.providers.table import nearest_effort

_OPTIONS = ["mode", "model", "effort"]
_AUTO = "auto"  # the model's own effort


class Choices:
    """The choices of one session. Those made while its agent is still opening are applied once it is open."""

    def __init__(self, options: Options, model: Model, providers: dict[str, ProviderSource]) -> None:
        paths = Paths.find(options["cwd"])
        settings = load_settings(paths, permissions=options.get("permissions"), effort=options.get("effort"))
        self.mode = settings.permissions  # the user's own, which a skill may narrow for a while
        self._model = model
        self._effort: str | None = settings.effort
        self._providers = providers
        self._agent: InterfaceAgent | None = None
        self._chosen: set[str] = set()

    async def choose(self, option: str, value: str) -> None:
        """Check a choice, and apply it as soon as there is an agent. Raises AgentError."""
        if option == "mode":
            self.mode = checked_mode(value)
        elif option == "model":
            self._model = self._find_model(value)
        elif option == "effort":
            self._effort = None if value == _AUTO else checked_effort(value)
        else:
            raise AgentError(f"There is no option {option!r}. {suggest(option, _OPTIONS)}")
        self._chosen.add(option)
        if self._agent:
            await self._apply(option, self._agent)

    async def attach(self, agent: InterfaceAgent) -> None:
        """Take the agent that has just opened, and apply what was chosen meanwhile."""
        self._agent = agent
        self._providers = agent.providers
        if "mode" not in self._chosen:
            self.mode = agent.permissions  # the project's settings may have narrowed it
        for option in sorted(self._chosen):
            await self._apply(option, agent)

    def modes(self) -> schema.SessionModeState:
        modes = [schema.SessionMode(id=mode, name=mode.capitalize()) for mode in MODES]
        return schema.SessionModeState(current_mode_id=self.mode, available_modes=modes)

    def options(self) -> list[Any]:
        """The options to offer. The mode is one too, since an editor that knows options ignores `modes`."""
        model = self._agent.model if self._agent else self._model
        effort = self._agent.effort if self._agent else self._effort
        options = [
            _select("mode", "mode", self.mode, {mode: mode.capitalize() for mode in MODES}),
            _select("model", "model", model.name, {name: name for name in [*self._ready_models(), model.name]}),
        ]
        if model.efforts:
            levels = [_AUTO, *(level for level in EFFORTS if level in model.efforts)]
            current = nearest_effort(model, effort) or _AUTO
            options.append(_select("effort", "thought_level", current, {level: level.capitalize() for level in levels}))
        return options

    async def _apply(self, option: str, agent: InterfaceAgent) -> None:
        if option == "mode":
            await agent.set_permissions(self.mode)
        elif option == "model":
            agent.set_model(self._model.name)
        else:
            agent.set_effort(self._effort)

    def _ready_models(self) -> list[str]:
        ready = [source for source in self._providers.values() if not source.needs]
        return [f"{source.name}/{model_id}" for source in ready for model_id in source.model_ids]

    def _find_model(self, name: str) -> Model:
        """Find a model by a listed id, or by PROVIDER/ID with any id, since a local server's are not listed."""
        for source in self._providers.values():
            if name in source.model_ids:
                return source.describe(name)
        provider, _, model_id = name.partition("/")
        if provider not in self._providers or not model_id:
            raise AgentError(f"{name!r} is not a model's PROVIDER/ID. {suggest(name, self._ready_models())}")
        return self._providers[provider].describe(model_id)


def _select(option: str, category: str, current: str, names: dict[str, str]) -> schema.SessionConfigOptionSelect:
    values = [schema.SessionConfigSelectOption(value=value, name=name) for value, name in names.items()]
    return schema.SessionConfigOptionSelect(
        id=option, name=option.capitalize(), category=category, current_value=current, options=values
    )
