"""Runs a sub-agent in a copy of the project, and reports what it changed there."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import replace

from pi_agent.core.events import Done
from pi_agent.core.files import write_atomically
from pi_agent.core.text import clip_middle, fenced
from pi_agent.engine.attempts.workplace import copy_of_project, open_workplace, require_base, require_copyable
from pi_agent.engine.scope import Scope
from pi_agent.session.checkpoints.points import set_aside
from pi_agent.session.diffs import Diff

_SHOWN_CHARACTERS = 20_000


async def run_isolated(child: Scope, work: Callable[[Scope], Awaitable[Done]]) -> Done:
    """Do the work of the sub-agent `child` in a copy. The report is added to its answer, or to why it has none."""
    live = child.live
    require_copyable(live)
    await live.checkpoints.settle()
    base = require_base(live, await live.checkpoints.take(live.session))
    async with copy_of_project(live) as (paths, copying):
        await copying
        opening = open_workplace(child, paths, base, child.conversation, live.listeners.emit, live.consent.ask)
        async with opening as workplace:
            done = await work(replace(child, live=workplace.scope.live))
            if done.outcome == "interrupted":
                return done
            tree, diff = await workplace.keep()
    report = await _report(child, tree, diff)
    if done.outcome == "finished":
        done.text = f"{done.text}\n\n{report}".strip()
    else:
        done.reason = f"{done.reason}\n\n{report}"
    return done


async def _report(child: Scope, tree: str, diff: Diff) -> str:
    """Tell the parent what the sub-agent changed, and how to apply it."""
    if not diff.files:
        return "It worked in a copy of the project, and changed no file."
    live = child.live
    entry = set_aside(live.session, live.session.head, tree, "The files of an isolated sub-agent")
    text = diff.patch.decode(errors="replace")
    shown = live.checkout.clean(text)
    lines = [f"It worked in a copy, and the project is unchanged. Its changes:\n{diff.stat()}"]
    if shown == text:  # tools can read the file, so it must hold no secret
        file = live.paths.cache / "output" / f"{entry}.patch"
        await asyncio.to_thread(write_atomically, file, diff.patch)
        lines.append(f"To apply them, run this in {live.paths.project}: git apply {shlex.quote(str(file))}")
    lines.append(f"The user can take them with: /take {entry} PATH")
    lines.append(fenced(clip_middle(shown, _SHOWN_CHARACTERS), "diff"))
    return live.checkout.clean("\n".join(lines))
