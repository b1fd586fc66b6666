"""When a job runs. Moments are seconds since the epoch; a time zone only decides what a cron line or a date means."""

import math
import re
from contextlib import suppress
from datetime import datetime, time, timedelta
from typing import Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.text import one_line

_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"(\d{1,9}[smhdw])+")
_LONGEST = 3_653 * 86_400  # ten years


class Timing(Struct, frozen=True):
    """The times at which a job is due.

    Attributes:
        text: A cron line, an interval or a date.
        start: Where an interval counts from, or the one moment of an `at` job.
    """

    kind: Literal["cron", "every", "at"]
    text: str
    zone: str
    start: float = 0.0

    @classmethod
    def parse(
        cls,
        now: float,
        *,
        cron: str | None = None,
        every: str | None = None,
        at: str | None = None,
        zone: str | None = None,
    ) -> Self:
        """Read exactly one of `cron`, `every` and `at`. Raises AgentError unless it names a time still to come."""
        if len([text for text in (cron, every, at) if text]) != 1:
            raise AgentError("Give exactly one of cron, every and at.")
        place = _find_zone(zone)
        if cron:
            timing = cls("cron", " ".join(cron.split()), place.key)
        elif every:
            timing = cls("every", every.strip(), place.key, now)
        else:
            moment = _parse_moment(str(at).strip(), place, now)
            timing = cls("at", _written(moment, place), place.key, moment)
        if timing.next_after(now) is None:
            problem = "has passed" if at else "never comes"
            raise AgentError(f"{timing.text!r} {problem}. It is now {timing.show(now)}.")
        return timing

    def next_after(self, now: float) -> float | None:
        if self.kind == "cron":
            return _next_by_cron(self.text, ZoneInfo(self.zone), now)
        if self.kind == "every":
            interval = _parse_duration(self.text)
            passed = math.floor((now - self.start) / interval + 1e-6)  # a slot's own moment must count as passed
            return self.start + (max(passed, 0) + 1) * interval
        return self.start if self.start > now else None

    def upcoming(self, now: float, count: int = 3) -> list[float]:
        moments: list[float] = []
        moment = self.next_after(now)
        while moment is not None and len(moments) < count:
            moments.append(moment)
            moment = self.next_after(moment)
        return moments

    def show(self, moment: float) -> str:
        """A moment as the clock in this zone shows it, such as `Mon 2027-01-04 08:00 CET`."""
        local = datetime.fromtimestamp(moment, ZoneInfo(self.zone))
        return f"{local:%a} {_written(moment, ZoneInfo(self.zone))} {local:%Z}"

    def iso(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, ZoneInfo(self.zone)).isoformat(timespec="seconds")

    def __str__(self) -> str:
        return f"{self.kind} {self.text} ({self.zone})"


def _find_zone(name: str | None) -> ZoneInfo:
    if not name:
        return _local_zone()
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        name = one_line(name)
        raise AgentError(f"There is no time zone {name!r}. {suggest(name, sorted(available_timezones()))}") from None


def _local_zone() -> ZoneInfo:
    from tzlocal import get_localzone_name

    try:
        return ZoneInfo(get_localzone_name() or "UTC")
    except (LookupError, ValueError):
        raise AgentError("This machine's time zone has no name. Give a zone, such as Europe/Berlin.") from None


def _parse_duration(text: str) -> int:
    if not _DURATION.fullmatch(text):
        raise AgentError(f"{one_line(text)!r} is not an interval. Write one such as 45s, 30m, 1h30m, 1d or 2w.")
    seconds = sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d+)(\w)", text))
    if not 0 < seconds <= _LONGEST:
        raise AgentError(f"An interval lies between one second and ten years, and {one_line(text)} does not.")
    return seconds


def _parse_moment(text: str, zone: ZoneInfo, now: float) -> float:
    """A date and time, a time of day when it next comes, or a delay from now."""
    delay = text.removeprefix("in ").removeprefix("+")
    if _DURATION.fullmatch(delay):
        return now + _parse_duration(delay)
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d?\d:\d\d", text):
            today = datetime.fromtimestamp(now, zone).date()
            moment = datetime.combine(today, time.fromisoformat(text.zfill(5)), zone)
            if moment.timestamp() <= now:
                moment += timedelta(days=1)
        else:
            moment = datetime.fromisoformat(text)
        seconds = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
        if seconds > now + _LONGEST:
            raise AgentError(f"{text!r} is over ten years away, which is the limit.")
        if seconds > 0:
            return seconds
    raise AgentError(f"{one_line(text)!r} is not a time. Write one such as 2030-03-01T09:00, 17:30 or 'in 20m'.")


def _written(moment: float, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(moment, zone):%Y-%m-%d %H:%M:%S}".removesuffix(":00")


def _next_by_cron(line: str, zone: ZoneInfo, now: float) -> float | None:
    """The first moment after `now` that a cron line names. Raises AgentError if it is not a cron line."""
    fields = line.split()
    advice = "It has five fields: minute, hour, day, month and weekday, as in '0 8 * * 1-5'."
    if len(fields) != 5:
        raise AgentError(f"{one_line(line)!r} is not a cron line. {advice}")
    # cronsim runs a skipped or repeated time once only if neither of these fields starts with a star.
    # A job of every hour keeps its star, and so goes on in each hour that really passes.
    if fields[1] != "*":
        fields[0] = fields[0].replace("*", "0-59")
        fields[1] = fields[1].replace("*", "0-23")
    try:
        moments = (moment.timestamp() for moment in CronSim(" ".join(fields), datetime.fromtimestamp(now, zone)))
        return next((moment for moment in moments if moment > now), None)  # in a repeated hour, some have passed
    except CronSimError as error:
        raise AgentError(f"{one_line(line)!r} is not a cron line: {str(error).lower()}. {advice}") from None
