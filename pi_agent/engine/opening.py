"""Opens a live session in a checkout, with the built-in plugins, and closes it again."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from types import SimpleNamespace

import pi_agent.engine.context_methods  # noqa: F401 - it fills in what contexts can do
from pi_agent.api.decorators import hookimpl
from pi_agent.builtin.compaction import Summariser
from pi_agent.builtin.failure_breaker import FailureBreaker
from pi_agent.builtin.files.seen import SeenFiles
from pi_agent.builtin.files.tools import FileTools
from pi_agent.builtin.instructions import InstructionFiles
from pi_agent.builtin.learn import Learning
from pi_agent.builtin.plan import PlanMode
from pi_agent.builtin.shell import ShellTools
from pi_agent.builtin.tool_search import ToolSearch
from pi_agent.core.events import Notice
from pi_agent.engine import moves
from pi_agent.engine.checkout import Checkout
from pi_agent.engine.commands import CommonCommands
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.file_changes import FileCommands
from pi_agent.engine.live_session import LiveSession
from pi_agent.engine.options import Options
from pi_agent.engine.plugin_call import PluginCall
from pi_agent.engine.scope import Scope
from pi_agent.engine.skill_life import end_plugins, load_skills
from pi_agent.engine.skills_command import SkillsCommand
from pi_agent.extensions.inprocess import load_plugin
from pi_agent.extensions.plugin import Plugin
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.records.reminder import FailureReminder
from pi_agent.session.entries import Name
from pi_agent.session.session import Session

_OBSERVER_SECONDS = 3  # that `on_event` hooks get to catch up, as the session closes
_HURRIED_SECONDS = 1


@asynccontextmanager
async def open_session(
    checkout: Checkout, options: Options, attempt: Conversation | None = None
) -> AsyncIterator[Scope]:
    """Yield the top scope of a session that is ready for a prompt. Several can be open in one checkout.

    `attempt` is a conversation that has begun elsewhere, and goes on in this copy of the project.
    """
    scope = _new_scope(checkout, options, attempt)
    live = scope.live
    listener = options.get("on_event")
    if listener:
        live.listeners.append(listener)
    checkout.join(live.emit, live.apply_mode, in_place_of=listener)
    in_a_hurry = True
    try:
        await live.queue.run(lambda: _start(scope))
        yield scope
        in_a_hurry = False
    finally:
        try:
            await _close(scope, in_a_hurry=in_a_hurry)
        finally:
            checkout.leave(live.emit, live.apply_mode)


async def wait_until_idle(scope: Scope) -> None:
    """Wait for the queue, and for whatever the `on_event` hooks add to it."""
    live = scope.live
    await live.queue.join()
    while live.observers.busy:
        await live.observers.join()
        await live.queue.join()


def _new_scope(checkout: Checkout, options: Options, attempt: Conversation | None) -> Scope:
    """Make a session and its plugins. Nothing is started, and nothing is stored yet."""
    settings = checkout.project.settings
    models = checkout.host.models
    own_plugins = _callers_plugins(options)
    for plugin in own_plugins:
        models.sources |= {source.name: source for source in plugin.providers}
    folder = None
    if options.get("store", True):
        folder = checkout.project.session_folder()
    session = Session.create(
        folder,
        checkout.paths.project,
        id=options.get("new_session_id"),
        unattended=options.get("unattended", False),
        one_shot=options.get("one_shot", False),
    )
    conversation = attempt or Conversation(
        session, models.resolve(settings.model), settings.effort, options.get("only_tools")
    )
    live = LiveSession(checkout, conversation, folder, options)
    scope = Scope(live, conversation, PluginCall, open_session)
    live.tell_hooks = scope.observe
    for plugin in own_plugins:
        live.registry.put(plugin)
    _add_built_ins(scope)
    return scope


def _callers_plugins(options: Options) -> list[Plugin]:
    """The plugins that a program or an interface brings. A scripted model is one too."""
    sources = [*options.get("plugins", ()), options.get("model")]
    named = {
        getattr(source, "plugin_name", f"plugin {number}"): source
        for number, source in enumerate(sources, 1)
        if not isinstance(source, str | None)
    }
    functions = options.get("tools")
    if functions:
        named["the program"] = SimpleNamespace(register_tools=hookimpl(lambda: functions))
    return [load_plugin(name, source, Rank.PROGRAM) for name, source in named.items()]


def _add_built_ins(scope: Scope) -> None:
    """Register the built-in plugins. Each session has its own, as they keep state."""
    live = scope.live
    add = live.registry.add
    options = live.options
    seen = SeenFiles(live.paths, stored=live.folder is not None)
    files = FileTools(live.policy, live.consent, live.checkout.secrets, seen, live.tracker.replacing)
    shell = ShellTools(live.launcher, seen, live.jobs, ends_with_run=options.get("one_shot", False))
    add("files", files, Rank.BUILT_IN)
    add("shell", shell, Rank.BUILT_IN)
    add("AGENTS.md", InstructionFiles(live.paths.copy_of or live.paths, live.policy.readable), Rank.BUILT_IN)
    add("other agents", live.checkout.company, Rank.BUILT_IN)
    add("compaction", Summariser(), Rank.FALLBACK)
    add("failure breaker", FailureBreaker(), Rank.FALLBACK)
    add("plan", PlanMode(start_planning=options.get("plan", False)), Rank.FALLBACK)
    add("learn", Learning(), Rank.FALLBACK)
    add("skill failures", FailureReminder(live.checkout.skills), Rank.BUILT_IN)
    add("the skills", SkillsCommand(scope), Rank.BUILT_IN)
    add("tool search", ToolSearch(), Rank.FALLBACK)
    add("the changes", FileCommands(scope), Rank.PROGRAM)
    add("the agent", CommonCommands(scope), Rank.PROGRAM)  # by its name, after an interface's own commands


async def _start(scope: Scope) -> None:
    """Resume and name the session as the options ask, then start the MCP servers and the skills."""
    live = scope.live
    options = live.options
    doubt = live.host.models.doubt_about(scope.conversation.model)
    if doubt and options.get("model"):
        scope.emit(Notice(doubt, "warning"))
    other_agents = live.checkout.company.notice()
    if other_agents:
        scope.emit(Notice(other_agents))
    reference = options.get("session")
    if reference:
        await moves.resume(scope, reference, fork=options.get("fork", False))
    name = options.get("name")
    if name:
        live.session.append(Name(name))
    servers = live.checkout.servers
    if not live.paths.copy_of:  # an attempt borrows the project's
        await servers.start(live.checkout.project.trust, options.get("mcp_servers") or {})
    await load_skills(scope)
    if not live.consent.ask:  # a person can start typing, but a program expects every tool at once
        await servers.settle()


async def _close(scope: Scope, *, in_a_hurry: bool) -> None:
    """Stop the session's work, tell the plugins, and close its file.

    In a hurry, as after Ctrl-C, the last checkpoint gets only a moment to finish.
    """
    live = scope.live
    checkpoint_seconds = _HURRIED_SECONDS if in_a_hurry else None
    live.is_closing = True
    try:
        await live.queue.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(live.observers.join(), _OBSERVER_SECONDS)
        await end_plugins(scope)
    finally:
        live.is_open = False
        try:
            await live.queue.close()
            await live.observers.close()
            await live.cancel_background()
            if live.is_unattended:
                await live.sandboxes.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(live.checkpoints.settle(), checkpoint_seconds)
        finally:
            with closing(live.session):
                await live.checkpoints.close()
