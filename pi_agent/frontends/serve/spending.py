"""The daily cap on all unattended work of a project. It is counted in the database, so a restart does not reset it."""

from collections.abc import Callable
from datetime import date

from pi_agent.config.settings import Serve
from pi_agent.core.messages import Usage
from pi_agent.core.provider import Model
from pi_agent.frontends.serve.database import Database

_TABLES = """
CREATE TABLE IF NOT EXISTS spending (
    day TEXT PRIMARY KEY,
    cost REAL NOT NULL,
    unpriced_requests INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS cap_announced (day TEXT PRIMARY KEY);
"""


class DailyCap:
    """The meter of every session under `serve`. A day ends at midnight, by the machine's clock."""

    def __init__(self, database: Database, limits: Serve, today: Callable[[], date] = date.today) -> None:
        database.add_tables(_TABLES)
        self._database = database
        self._limits = limits
        self._today = today

    def refusal(self) -> str | None:
        """Why no request may be made today, if that is so."""
        spent = self._database.first("SELECT * FROM spending WHERE day = ?", self._today().isoformat())
        if not spent:
            return None
        if spent["cost"] >= self._limits.max_daily_cost:
            used = f"has cost ${spent['cost']:.2f} today, and the cap is ${self._limits.max_daily_cost:g}"
            return _explain(used, "max_daily_cost")
        if spent["unpriced_requests"] >= self._limits.max_daily_requests:
            used = f"has made {spent['unpriced_requests']} requests of unknown price today, which is the cap"
            return _explain(used, "max_daily_requests")
        return None

    def was_announced(self) -> bool:
        """Whether the owner has heard today that the cap is reached."""
        return bool(self._database.first("SELECT 1 FROM cap_announced WHERE day = ?", self._today().isoformat()))

    def mark_announced(self) -> None:
        self._database.run("INSERT INTO cap_announced VALUES (?)", self._today().isoformat())

    def reserve(self, model: Model) -> str | None:
        """Called before each request. Returns why it may not be made, if that is so."""
        refusal = self.refusal()
        if not refusal and not model.price:  # counted now, so that sessions side by side cannot overshoot
            self._add(unpriced_requests=1)
        return refusal

    def record(self, usage: Usage, model: Model) -> None:
        """Called after each request, to count what it cost."""
        if usage.cost:
            self._add(cost=usage.cost)
        elif usage.cost is None and model.price:  # the server gave no counts
            self._add(unpriced_requests=1)

    def _add(self, cost: float = 0, unpriced_requests: int = 0) -> None:
        self._database.run(
            """INSERT INTO spending VALUES (?, ?, ?) ON CONFLICT DO UPDATE
            SET cost = cost + excluded.cost, unpriced_requests = unpriced_requests + excluded.unpriced_requests""",
            self._today().isoformat(),
            cost,
            unpriced_requests,
        )


def _explain(used: str, setting: str) -> str:
    return f"Unattended work {used}. It goes on at midnight, or when you raise {setting} under [serve] and restart."
