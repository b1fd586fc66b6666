"""The entries of a skill's record, and their forms as JSON and as text."""

import time

from msgspec import Struct
from msgspec.structs import asdict

from pi_agent.core.messages import Json


class Use(Struct):
    """How much a version was used, or a skill over its whole life. `seconds` is the time of all calls together."""

    calls: int = 0
    errors: int = 0
    seconds: float = 0.0
    last_used: float | None = None

    def as_json(self) -> Json:
        return {
            "calls": self.calls,
            "errors": self.errors,
            "seconds": round(self.seconds, 3),
            "last_used": timestamp(self.last_used) if self.last_used else None,
        }


class Failure(Struct, frozen=True):
    """A failed call of the tool, `/command` or hook `name`. Its secrets are blanked, and `arguments` is JSON text."""

    time: float
    session: str
    name: str
    arguments: str
    error: str

    def as_json(self) -> Json:
        return asdict(self) | {"time": timestamp(self.time)}

    def __str__(self) -> str:
        return f"{local_time(self.time)}  {self.name} {self.arguments}\n{self.error}"


class Origin(Struct, frozen=True):
    """How a version came about. The session and the prompt are known if one of the agent's calls made it."""

    session: str | None = None
    prompt: str = ""
    note: str = ""


class Version(Struct, frozen=True):
    """One numbered version of a skill, without its files."""

    number: int
    time: float
    digest: str
    origin: Origin
    use: Use

    def as_json(self) -> Json:
        return {"version": self.number, "time": timestamp(self.time), **asdict(self.origin), **self.use.as_json()}


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
