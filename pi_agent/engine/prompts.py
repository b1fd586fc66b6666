"""Carries out a session's prompts and slash commands, and wakes it for a skill's message."""

import asyncio
import os
import re
import traceback
from collections.abc import Awaitable, Callable
from functools import partial

from pi_agent.api.decorators import Draft, Prompt
from pi_agent.core import events
from pi_agent.core.errors import AgentError, explain, suggest, suggest_command
from pi_agent.core.events import Done, Notice, Started
from pi_agent.core.provider import KeyRejected
from pi_agent.engine.budget import LimitReached
from pi_agent.engine.file_changes import add_changes
from pi_agent.engine.inbox import Message
from pi_agent.engine.mentions import attachments_for
from pi_agent.engine.run import Run
from pi_agent.engine.scope import Scope
from pi_agent.engine.skill_life import load_skills

_COMMAND = re.compile(r"/([^\s/]+)(?:\s+(.*))?", re.DOTALL)


async def answer_prompt(scope: Scope, message: Message) -> Done:
    """Answer the user's message, then whatever was left for the end of its run. It must be the queue's turn."""
    scope.conversation.inbox.add_first(message)
    return await _answer_all(scope, message)


def wake(scope: Scope) -> None:
    """Have the session answer its skills' messages once it is idle, unless a run has taken them by then."""
    live = scope.live

    async def answer_skills() -> None:
        live.wake_is_queued = False
        if live.queue.waiting_texts:  # the user goes first, and the messages can join their prompt
            wake(scope)
            return
        message = _next_message(scope, from_skills_only=True)
        if message:
            await _answer_all(scope, message)

    if not (live.wake_is_queued or live.is_closing):
        live.wake_is_queued = True
        live.when_idle(answer_skills)


async def run_command(scope: Scope, line: str) -> str | Prompt | Draft | None:
    """Run `/NAME TEXT`. Anything else, such as a sentence that begins with a path, comes back as a Prompt."""
    match = _COMMAND.fullmatch(line.strip())
    if not match:
        return Prompt(line)
    name, text = match.groups("")
    skills = scope.live.checkout.skills
    await skills.hurry(name, scope.live.registry.commands.get(name))
    commands = scope.live.registry.commands
    if name not in commands:
        if os.path.exists(f"/{name}"):
            return Prompt(line)
        raise AgentError(f"There is no command /{name}. {_advice_for(name, scope)}")
    if not scope.conversation.running:
        scope.live.budget.start_prompt()
    for skill in skills.all:
        if skill.document and name == f"skill:{skill.document.name}":
            skills.note_read(skill)
    command = commands[name]
    result = await command.run(text, scope.new_call(scope, command.owner, ""))
    if isinstance(result, Draft):
        scope.emit(events.Draft(scope.live.checkout.clean(result.text)))
    if isinstance(result, str):
        return scope.live.checkout.clean(result)
    return result


async def supervise(scope: Scope, work: Callable[[], Awaitable[Done]]) -> Done:
    """Do a run's work. However it ends, the result is a Done, which is not yet emitted."""
    clean = scope.live.checkout.clean
    scope.conversation.running = True
    scope.emit(Started(scope.conversation.model.name))
    try:
        return await work()
    except asyncio.CancelledError:
        return Done("interrupted", reason="Interrupted.")
    except LimitReached as error:
        return Done("limit", reason=str(error))
    except (AgentError, OSError) as error:
        scope.conversation.key_was_rejected = isinstance(error, KeyRejected)
        return Done("failed", reason=clean(explain(error)))
    except Exception as error:  # a plugin's bug, or ours, must not end the session
        return Done("failed", reason=clean("".join(traceback.format_exception(error))))
    finally:
        scope.conversation.running = False


async def _answer_all(scope: Scope, first: Message) -> Done:
    """Answer a message, then each that is due after it, for as long as the runs finish."""
    done = await _answer_one(scope, first)
    while done.outcome == "finished":
        message = _next_message(scope)
        if not message:
            break
        done = await _answer_one(scope, message)
    return done


async def _answer_one(scope: Scope, message: Message) -> Done:
    """Make one run of a message, and emit its `done` event."""
    budget = scope.live.budget
    if message.sender:
        budget.start_run()  # a skill's runs draw on the replies of the user's last prompt
    else:
        budget.start_prompt()
    done = await supervise(scope, partial(_work_within_limits, scope, message))
    await add_changes(scope, done)
    if done.outcome != "finished":
        if not message.sender and done.outcome in ("failed", "limit"):
            scope.conversation.inbox.remove(message)  # its fate is in `done`
        for skill in scope.conversation.inbox.end_unfinished_run():
            scope.emit(Notice(f"A message from the skill {skill} waits for your next prompt."))
    done.usage = budget.usage
    done.refusals = budget.refusals
    scope.emit(done)
    return done


async def _work_within_limits(scope: Scope, message: Message) -> Done:
    """Work on a message under the time limit and the output schema, where there are such."""
    live = scope.live
    async with live.budget.time_limit():
        if not live.output_schema:
            return await _work_on(scope, message)
        from pi_agent.engine.structured import answer_to_schema

        return await answer_to_schema(scope, live.output_schema, partial(_work_on, scope, message))


async def _work_on(scope: Scope, message: Message) -> Done:
    """Carry out a slash command, or run a prompt to its answer."""
    live = scope.live
    if not message.text.strip() and not message.attachments:
        raise AgentError("The prompt is empty.")
    live.host.models.connect(scope.conversation.model)
    await load_skills(scope)
    if not message.sender and message.text.lstrip().startswith("/"):  # a skill's message runs no command
        scope.conversation.inbox.remove(message)
        result = await run_command(scope, message.text)
        if isinstance(result, Draft):
            return Done("finished", result.text)
        if not isinstance(result, Prompt):
            return Done("finished", result or "")
        await _replace_text(scope, message, result)
        scope.conversation.inbox.add_first(message)
    for name in scope.conversation.only_tools or ():
        await live.checkout.skills.hurry(name, live.registry.tools.get(name))
    _warn_of_missing_tools(scope)
    done = await Run(scope).answer(message)
    live.session.sync()
    await live.checkout.skills.recorder.flush()
    return done


async def _replace_text(scope: Scope, message: Message, prompt: Prompt) -> None:
    """Give a message the prompt that its command wrote. A template may mention files that the typed line did not."""
    if prompt.text == message.text:
        return
    mentioned = await attachments_for(scope, prompt.users_text)
    others = [block for block in message.attachments if block not in mentioned]
    message.attachments = [*mentioned, *others]
    message.typed = message.typed or message.text
    message.text = prompt.text


def _advice_for(command: str, scope: Scope) -> str:
    """What to tell a user who typed an unknown command. A bundled skill's command has that skill's name."""
    from pi_agent.extensions.skills.shipped import has_command, shipped

    is_there = any(skill.found.name == command for skill in scope.live.checkout.skills.all)
    if command in shipped() and not is_there:
        kind = "It comes with a bundled skill" if has_command(command) else "A bundled skill of that name has tools"
        return f"{kind}. Add that with `pi-agent skills add {command}`."
    return suggest_command(command, list(scope.live.registry.commands))


def _next_message(scope: Scope, *, from_skills_only: bool = False) -> Message | None:
    """The message that starts the next run. A skill that has woken the session too often must wait for the user."""
    inbox = scope.conversation.inbox
    for message in inbox.due("now") + inbox.due("after"):
        if (message.sender or not from_skills_only) and scope.live.may_wake(message, inbox):
            return message
    return None


def _warn_of_missing_tools(scope: Scope) -> None:
    loaded = scope.live.registry.tools
    for name in scope.conversation.only_tools or ():
        if name not in loaded:
            scope.emit(Notice(f"--tools names {name!r}, which is not loaded. {suggest(name, list(loaded))}", "warning"))
