"""`pi-agent schedule`."""

import json
import time

import click
import msgspec

from pi_agent.builtin.schedules.job import RunRecord, ScheduledJob, Task
from pi_agent.builtin.schedules.store import Schedule
from pi_agent.builtin.schedules.timing import Timing
from pi_agent.builtin.schedules.tool import check_tools
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Question
from pi_agent.core.messages import Json
from pi_agent.core.text import one_line, printable
from pi_agent.frontends.serve.job_access import open_jobs
from pi_agent.frontends.serve.lock import is_serving

_LOGGED_RUNS = 30
_ALL_RUNS = -1

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
job_argument = click.argument("job_id", metavar="ID")


@click.group()
def schedule() -> None:
    """Jobs that `pi-agent serve` runs by the clock, in this project."""


@schedule.command()
@click.option("--cron", metavar="EXPR", help="Five fields, such as '0 8 * * 1-5'.")
@click.option("--every", metavar="INTERVAL", help="Such as 45s, 30m, 2h or 1d.")
@click.option("--at", metavar="TIME", help="Once: 2030-03-01T09:00, 17:30 or 'in 20m'.")
@click.option("--zone", metavar="ZONE", help="Such as Europe/Berlin.  [default: this machine's]")
@click.option("--if", "gate", metavar="TOOL", default="", help="Go on only when this tool returns something.")
@click.option("--tool", metavar="NAME", default="", help="Call this tool, and no model. JSON gives its arguments.")
@click.argument("words", nargs=-1, metavar="PROMPT|[JSON]")
def add(words: tuple[str, ...], gate: str, tool: str, **when: str | None) -> None:
    """Add a job, and show its next three times."""
    paths = Paths.find()
    task = _parse_task(" ".join(words), tool, gate)
    task.check()
    job = ScheduledJob(Timing.parse(time.time(), **when), task)
    if tool or gate:
        from pi_agent.cli.running import run

        check_tools(task, run(_required_parameters()))
    with open_jobs(paths) as jobs:
        jobs.add(job, time.time())
    click.echo(printable(f"Added job {job.id}.\n{job.describe(time.time())}"))
    _warn_if_not_serving(paths)


@schedule.command("list")
@json_option
def list_jobs(as_json: bool) -> None:
    """List the jobs."""
    from pi_agent.cli.console import print_table

    paths = Paths.find()
    with open_jobs(paths) as jobs:
        listed = jobs.all()
    if as_json:
        click.echo(json.dumps([_job_as_json(job) for job in listed], indent=2))
        return
    if not listed:
        click.echo("There are no jobs. Add one with `pi-agent schedule add`.")
        return
    print_table([["ID", "STATE", "WHEN", "NEXT", "TASK"], *map(_job_as_row, listed)])
    for job in listed:
        if job.reason:
            click.echo(printable(f"Job {job.id} has paused itself: {job.reason}"))
    _warn_if_not_serving(paths)


@schedule.command()
@click.argument("job_id", metavar="[ID]", required=False)
@json_option
def log(job_id: str | None, as_json: bool) -> None:
    """List the latest runs, newest first. `pi-agent --session SESSION` opens one."""
    from pi_agent.cli.console import print_table

    with open_jobs(Paths.find()) as jobs:
        if job_id:
            jobs.get(job_id)  # raises if there is no such job
        runs = jobs.runs(job_id or None, limit=_ALL_RUNS if as_json else _LOGGED_RUNS)
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(runs), indent=2))
    elif runs:
        print_table([["STARTED", "JOB", "OUTCOME", "COST", "SESSION", "RESULT"], *map(_run_as_row, runs)])
    else:
        click.echo("Nothing has run yet.")


@schedule.command("run")
@job_argument
def run_job(job_id: str) -> None:
    """Run a job now, and print its result. Its schedule stays as it is."""
    from pi_agent.cli.running import run
    from pi_agent.cli.serve import end_blanket_trust
    from pi_agent.frontends.serve.run_now import run_now

    paths = Paths.find()
    end_blanket_trust(paths)
    ended = run(run_now(paths, job_id))
    if ended.outcome == "quiet":
        click.echo("The job had nothing to report.", err=True)
    elif ended.outcome == "finished":
        click.echo(printable(ended.text))
    else:
        raise AgentError(ended.text)


@schedule.command()
@job_argument
def pause(job_id: str) -> None:
    """Start no more runs of a job. One that is under way goes on."""
    with open_jobs(Paths.find()) as jobs:
        jobs.pause(job_id)
        click.echo(f"Job {job_id} is {jobs.get(job_id).state}.")


@schedule.command()
@job_argument
def resume(job_id: str) -> None:
    """Let a paused job run again."""
    with open_jobs(Paths.find()) as jobs:
        if jobs.get(job_id).state == "proposed":
            raise AgentError(f"Job {job_id} awaits your approval. `pi-agent schedule approve {job_id}` shows it.")
        _activate(jobs, job_id)


@schedule.command()
@job_argument
@click.option("-y", "--yes", is_flag=True, help="Approve without asking.")
def approve(job_id: str, yes: bool) -> None:
    """Show a job that the model has proposed, and ask to let it run."""
    from pi_agent.cli.console import confirm

    with open_jobs(Paths.find()) as jobs:
        job = jobs.get(job_id)
        if job.state != "proposed":
            raise AgentError(f"Job {job_id} is {job.state}, and awaits no approval.")
        confirm(Question("Approve this job?", detail=job.describe(time.time())), yes=yes)
        _activate(jobs, job_id)


@schedule.command()
@job_argument
def remove(job_id: str) -> None:
    """Delete a job and its log. The sessions of its runs stay."""
    with open_jobs(Paths.find()) as jobs:
        jobs.remove(job_id)
    click.echo(f"Removed job {job_id}.")


def _parse_task(text: str, tool: str, gate: str) -> Task:
    """`text` is a prompt, or with a tool its arguments."""
    if not tool:
        return Task(text, gate=gate)
    try:
        arguments = msgspec.json.decode(text or "{}", type=Json)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise AgentError(f"With --tool, give no prompt, and the tool's arguments as a JSON object. {error}") from None
    return Task(tool=tool, arguments=arguments, gate=gate)


async def _required_parameters() -> dict[str, list[str]]:
    """The required parameters of each tool that a job would find, by the tool's name."""
    from pi_agent.core.events import Event, Notice
    from pi_agent.frontends.serve.server import open_host
    from pi_agent.frontends.stderr import report

    def report_problems(event: Event) -> None:
        """Leave out plain notices, such as that the server is open in this folder too."""
        if not isinstance(event, Notice) or event.level == "warning":
            report(event)

    async with open_host({"on_event": report_problems, "unattended": False}) as agent:
        return {name: tool.spec.schema.get("required", []) for name, tool in agent.tools.items()}


def _activate(jobs: Schedule, job_id: str) -> None:
    job = jobs.resume(job_id, time.time())
    click.echo(f"Job {job.id} is active, and next runs at {job.timing.show(job.next_time or time.time())}.")


def _warn_if_not_serving(paths: Paths) -> None:
    if not is_serving(paths):
        click.echo("Jobs run only while `pi-agent serve` does. `pi-agent service install` keeps it running.", err=True)


def _job_as_json(job: ScheduledJob) -> Json:
    timing = job.timing
    upcoming = []
    if job.state == "active" and job.next_time:
        upcoming = [job.next_time, *timing.upcoming(max(job.next_time, time.time()), 2)]
    return {
        "id": job.id,
        "state": job.state,
        timing.kind: timing.text,
        "zone": timing.zone,
        "next": [timing.iso(moment) for moment in upcoming],
        **msgspec.to_builtins(job.task),
        "failures": job.failures,
        "reason": job.reason,
    }


def _job_as_row(job: ScheduledJob) -> list[str]:
    next_time = ""
    if job.state == "active" and job.next_time:
        next_time = job.timing.show(job.next_time)
    return [job.id, job.state, str(job.timing), next_time, one_line(str(job.task), 60)]


def _run_as_row(run: RunRecord) -> list[str]:
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.started))
    cost = "unknown" if run.cost is None else f"${run.cost:.4f}"
    return [started, run.job, run.outcome, cost, run.session, one_line(run.text, 60)]
