"""What the terminal has to do with `pi-agent serve`. A project that has never used it imports none of it."""

import time

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.text import clip_middle
from pi_agent.frontends.terminal.transcript import Transcript

_SHOWN = 10
_SHOWN_CHARACTERS = 2_000


def schedule_plugins(paths: Paths) -> list[object]:
    """The `schedule` tool, if a server is there to run the jobs."""
    if not paths.serve.exists():
        return []
    from pi_agent.frontends.serve.job_access import schedule_tool
    from pi_agent.frontends.serve.lock import is_serving

    return [schedule_tool(paths)] if is_serving(paths) else []


def announce_news(transcript: Transcript, paths: Paths) -> None:
    """Show, once, what unattended work had to say while no chat was there to take it."""
    if not paths.serve.exists():
        return
    from pi_agent.frontends.serve.database import Database
    from pi_agent.frontends.serve.owner import Owner

    try:
        with Database(paths) as database:
            news = Owner(database).take_news()
    except AgentError as error:
        transcript.warn(str(error))
        return
    if not news:
        return
    transcript.heading("While you were away")
    if len(news) > _SHOWN:
        transcript.note(f"{len(news) - _SHOWN} earlier messages are left out. `pi-agent schedule log` has the results.")
    for item in news[-_SHOWN:]:
        when = time.strftime("%a %d %b %H:%M", time.localtime(item.time))
        transcript.note(f"{when} · /resume {item.session}" if item.session else when)
        transcript.note(clip_middle(item.text, _SHOWN_CHARACTERS), " ", "")
