"""The model's `schedule` tool. Its docstring is what the model is told. Every change needs the owner's yes."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal

from pi_agent.api.context import Context
from pi_agent.api.decorators import tool
from pi_agent.builtin.schedules.job import ScheduledJob, Task
from pi_agent.builtin.schedules.store import Schedule
from pi_agent.builtin.schedules.timing import Timing
from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.text import one_line, spelled_out

APPROVE = "Approve"
REFUSE = "Refuse"


class ScheduleTool:
    """Lets the model list jobs, and ask the owner for changes to them.

    Args:
        open_jobs: Gives each call a connection of its own, since a call waits for the owner in its own thread.
    """

    plugin_name = "schedule"

    def __init__(self, open_jobs: Callable[[], AbstractContextManager[Schedule]]) -> None:
        self._open_jobs = open_jobs

    @tool
    def schedule(
        self,
        context: Context,
        action: Literal["add", "list", "pause", "resume", "remove"],
        id: str = "",
        cron: str = "",
        every: str = "",
        at: str = "",
        zone: str = "",
        prompt: str = "",
        tool: str = "",
        arguments: dict[str, Any] | None = None,
        gate: str = "",
    ) -> str:
        """Manage jobs that run later, with the user away. A job's result is sent to them. They approve each change.
        `add` takes one of cron, every and at, and a prompt or a tool. A tool or a gate costs no tokens, so prefer them.

        Args:
            id: The job to pause, resume or remove.
            cron: Five fields, such as "0 8 * * 1-5".
            every: Such as "30m".
            at: Once: "2030-03-01T09:00", "17:30" or "in 20m".
            zone: The user's IANA time zone, if it is not this machine's.
            prompt: Runs in a new session that knows nothing of this one.
            tool: Is called with `arguments`, and no model.
            gate: A tool without arguments. The job goes on only if it returns something, which the prompt is given.
        """
        with self._open_jobs() as jobs:
            if action == "list":
                return _listing(jobs)
            if action == "add":
                timing = Timing.parse(time.time(), cron=cron, every=every, at=at, zone=zone)
                return _add(jobs, ScheduledJob(timing, Task(prompt, tool, arguments or {}, gate)), context)
            if _ask(context, action, jobs.get(id)) != APPROVE:
                raise AgentError(f"The user has not agreed. They can run `pi-agent schedule {action} {id}`.")
            if action == "pause":
                jobs.pause(id)
            elif action == "resume":
                jobs.resume(id, time.time())
            else:
                jobs.remove(id)
            return f"{action.capitalize()}d job {id}."


def check_tools(task: Task, required: dict[str, list[str]]) -> None:
    """Refuse a task that could only fail. `required` has each loaded tool's required parameters."""
    for name, given in ((task.gate, {}), (task.tool, task.arguments)):
        if not name:
            continue
        if name not in required:
            raise AgentError(f"No tool named {name!r} is loaded. {suggest(name, list(required))}")
        missing = [parameter for parameter in required[name] if parameter not in given]
        if missing:
            raise AgentError(f"The tool {name} needs arguments that the job does not give it: {', '.join(missing)}.")


def _add(jobs: Schedule, job: ScheduledJob, context: Context) -> str:
    """Add a job if the owner agrees. If nobody answers, it is stored as a proposal."""
    job.task.check()
    check_tools(job.task, {item["name"]: item["schema"].get("required", []) for item in context.tools()})
    answer = _ask(context, "add", job)
    if answer == REFUSE:
        raise AgentError("The user refused this job. Do not look for another way to do the same.")
    if answer != APPROVE:
        job.state = "proposed"
    jobs.add(job, time.time())
    if job.state == "proposed":
        return f"Nobody approved job {job.id}, so it will not run. Tell the user: `pi-agent schedule approve {job.id}`."
    return f"Added job {job.id}.\n{job.describe(time.time())}"


def _ask(context: Context, action: str, job: ScheduledJob) -> str | None:
    detail = spelled_out(job.describe(time.time()))
    return context.ask(f"{action.capitalize()} this job?", [APPROVE, REFUSE], detail=detail, refusal=REFUSE)


def _listing(jobs: Schedule) -> str:
    lines = []
    for job in jobs.all():
        state: str = job.state
        if job.state == "active" and job.next_time:
            state = f"next {job.timing.show(job.next_time)}"
        lines.append(f"{job.id}: {job.timing}, {state}. {one_line(str(job.task), 300)}")
        for run in jobs.runs(job.id, limit=1):
            lines.append(f"  Last run: {run.outcome}. {one_line(run.text, 300)}")
    return "\n".join(lines) or "There are no jobs."
