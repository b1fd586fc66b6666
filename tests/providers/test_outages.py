"""Waiting out a server's trouble, and knowing when not to."""

import asyncio
import time
from email.utils import formatdate

import pytest

from pi_agent import events
from pi_agent.providers.failures import http_failure
from tests.support import Cut, Hangup, HttpError, Reply


@pytest.fixture
def waits(talk, monkeypatch):
    """The waits before retries, each at its shortest. They are added up here, and take no time."""
    waits = []

    class Clock:
        def __getattr__(self, name):
            return getattr(asyncio, name)

        async def sleep(self, seconds):
            waits.append(seconds)

    monkeypatch.setattr("pi_agent.engine.models.asyncio", Clock())
    monkeypatch.setattr("pi_agent.engine.models.random.uniform", min)
    return waits


@pytest.mark.parametrize("fault", [HttpError(529), HttpError(429, headers={"retry-after": "1"}), Hangup()])
def test_a_run_outlasts_a_five_minute_outage(talk, providers, waits, fault):
    server = providers.serve("anthropic")
    server.script("One.")
    server.default = lambda _: fault if sum(waits) < 310 else "Back."
    seen = talk("anthropic", "1", "2")
    assert seen.done.text == "Back."
    assert [retry.delay for retry in seen.of(events.Retry)] == waits


@pytest.mark.parametrize(
    ("name", "fault"),
    [("anthropic", Hangup()), ("anthropic", Cut()), ("llamacpp", HttpError(500)), ("openrouter", Reply([" "]))],
    ids=["never answered", "paid for", "unparsed", "empty"],
)
def test_what_is_no_outage_fails_after_a_few_tries(talk, providers, waits, name, fault):
    providers.serve(name).default = fault
    assert (talk(name).done.outcome, len(waits)) == ("failed", 5)


def test_a_stated_delay_is_obeyed_or_named(talk, providers, waits):
    providers.serve("anthropic").script(*(HttpError(429, headers={"retry-after": x}) for x in ("90", "7200")))
    done = talk("anthropic").done
    assert (waits, done.outcome) == ([90], "failed")
    assert "7200 s" in done.reason


def test_a_delay_is_read_in_every_form():
    gemini = [{"error": {"code": 429, "message": "Quota exceeded.", "details": [{"retryDelay": "34.5s"}]}}]
    assert http_failure(429, gemini).retry_after == 34.5
    assert http_failure(429, "", {"retry-after-ms": "1500", "retry-after": "2"}).retry_after == 1.5
    assert 0 < http_failure(503, "", {"retry-after": formatdate(time.time() + 100, usegmt=True)}).retry_after <= 100


@pytest.mark.parametrize(
    ("status", "body", "headers", "kind"),
    [
        (500, "", {"x-should-retry": "false"}, "fatal"),
        (400, "", {"x-should-retry": "true"}, "transient"),
        (429, {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}, {}, "fatal"),
        (429, {"code": "project_spend_limit_exceeded"}, {}, "fatal"),
        (429, {"code": "credit_balance_exhausted"}, {}, "fatal"),
        (400, "Prompt exceeds max length", {}, "overflow"),
        (400, "Range of input length should be [1, 30720]", {}, "overflow"),
        (400, "prompt token count of 9 exceeds the limit of 8", {}, "overflow"),
        (400, "token limit exceeded", {}, "overflow"),
    ],
)
def test_the_server_says_whether_a_retry_can_help(status, body, headers, kind):
    assert http_failure(status, body, headers).kind == kind


def test_a_failed_connection_is_tried_again_at_the_next_prompt(talk, providers, monkeypatch):
    server = providers.serve("openai")
    server.script("Hello.")
    monkeypatch.setenv("SSL_CERT_FILE", "/absent.pem")
    seen = talk("openai", "1", lambda _: monkeypatch.delenv("SSL_CERT_FILE"), "2")
    assert [done.outcome for done in seen.of(events.Done)] == ["failed", "finished"]
