"""When jobs run: cron lines across daylight saving, intervals, single moments, and bad input."""

from datetime import datetime

import pytest

from pi_agent import AgentError
from pi_agent.builtin.schedules.timing import Timing

BERLIN = "Europe/Berlin"  # in 2027, 02:00 to 03:00 is skipped on 28 March, and repeated on 31 October


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def upcoming(now, count=3, zone=BERLIN, **when):
    timing = Timing.parse(moment(now), zone=zone, **when)
    return [timing.iso(time)[5:].replace(":00+", "+") for time in timing.upcoming(moment(now), count)]


@pytest.mark.parametrize(
    ("now", "cron", "expected"),
    [
        ("2027-03-27T12:00+01", "30 2 * * *", ["03-28T03:00+02:00", "03-29T02:30+02:00"]),
        ("2027-03-27T12:00+01", "*/15 2 * * *", ["03-28T03:00+02:00", "03-29T02:00+02:00"]),
        ("2027-03-28T00:30+01", "0 */2 * * *", ["03-28T03:00+02:00", "03-28T04:00+02:00"]),
        ("2027-10-30T12:00+02", "30 2 * * *", ["10-31T02:30+02:00", "11-01T02:30+01:00"]),
        ("2027-10-31T02:10+02", "*/30 2 * * *", ["10-31T02:30+02:00", "11-01T02:00+01:00"]),
        ("2027-10-31T02:10+01", "30 2 * * *", ["11-01T02:30+01:00", "11-02T02:30+01:00"]),  # asked in the second pass
        ("2027-10-31T02:10+02", "30 * * * *", ["10-31T02:30+02:00", "10-31T02:30+01:00"]),  # each real hour
    ],
)
def test_a_time_that_daylight_saving_skips_or_repeats_runs_once(now, cron, expected):
    assert upcoming(now, 2, cron=cron) == expected


def test_a_daily_job_runs_once_on_each_day_of_a_year_in_any_zone():
    for zone in (BERLIN, "America/New_York", "Australia/Lord_Howe", "America/Santiago"):
        for hour in range(4):
            days = [time[:5] for time in upcoming("2027-01-01T18:00+00", 365, zone, cron=f"15 {hour} * * *")]
            assert len(set(days)) == 365


def test_an_interval_keeps_its_beat_however_late_it_is_asked():
    timing = Timing.parse(1_800_000_000.1, every="1h30m", zone="UTC")
    assert timing.next_after(1_800_000_000.1 + 10 * 5_400 + 7) == 1_800_000_000.1 + 11 * 5_400
    assert len(set(timing.upcoming(timing.start, 1_000))) == 1_000


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        ("17:30", "03-27T17:30+01:00"),
        ("8:00", "03-28T08:00+02:00"),
        ("in 20m", "03-27T12:20+01:00"),
        ("2027-03-28T02:30", "03-28T03:30+02:00"),
        ("2027-04-01 09:00Z", "04-01T11:00+02:00"),
    ],
)
def test_one_moment(at, expected):
    assert upcoming("2027-03-27T12:00+01", at=at) == [expected]


@pytest.mark.parametrize(
    ("when", "complaint"),
    [
        ({}, "exactly one"),
        ({"cron": "* * * * *", "every": "1m"}, "exactly one"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"every": "0m"}, "between one second and ten years"),
        ({"every": "30"}, "not an interval"),
        ({"at": "2020-01-01T09:00"}, "has passed"),
        ({"at": "25:00"}, "not a time"),
        ({"at": "0001-01-01"}, "not a time"),
        ({"at": "9999-12-31T23:59"}, "ten years"),
        ({"every": "1m", "zone": "Europe/Berlim"}, "Did you mean 'Europe/Berlin'"),
        ({"every": "1m", "zone": "../etc"}, "no time zone"),
        ({"every": "1m", "zone": "Europe"}, "no time zone"),
    ],
)
def test_bad_input_names_its_cause(when, complaint):
    with pytest.raises(AgentError, match=complaint):
        Timing.parse(moment("2027-03-27T12:00+01"), **when)
