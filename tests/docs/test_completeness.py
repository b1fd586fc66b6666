"""No example goes untested: a test here asks for it, or the list below names the test that runs it."""

from importlib import import_module
from pathlib import Path

import pytest

from tests.docs.pages import ASKED_FOR, EXAMPLES, ROOT, matching


def skills(names):
    return rf"python: # skills/({names})(\.py|/)"


# The page, the pattern, and the test that reads those examples from that page.
RUN_ELSEWHERE = [
    ("docs/always-on.md", r"sh: (mkdir|echo) ", "frontends/serve/channels/test_with_jobs.py"),
    ("docs/bundled-skills.md", r"sh: pi-agent --model \S+ --tools web_search", "test_bundled_skills.py"),
    ("docs/channels.md", skills("irc"), "frontends/serve/channels/test_real_servers.py"),
    ("docs/scripting.md", r'json: .*"problems"|yaml: on: pull_request', "frontends/test_scripts.py"),
    ("docs/skill-examples.md", skills("careful|formatter|watch_log|commit_on_leaving|presets"), "api/test_examples.py"),
    ("pi_agent/guide.md", skills("tests_must_pass|remind|open_tasks"), "api/test_examples.py"),
    ("pi_agent/guide.md", skills("sizes"), "api/test_skill_api.py"),
    ("pi_agent/guide.md", skills("tally"), "test_code_skill.py"),
    ("pi_agent/reference.md", skills("urgent|picture|review|house_rules"), "api/test_skill_api.py"),
]


@pytest.fixture(scope="module", autouse=True)
def all_tests_are_imported():
    for file in Path(__file__).parent.glob("test_*.py"):
        import_module(f"tests.docs.{file.stem}")


def matching_on(page, pattern):
    return [example for example in matching(pattern) if example.page == page]


def test_every_example_has_a_test():
    tested = {example for pattern in ASKED_FOR for example in matching(pattern)}
    for page, pattern, _ in RUN_ELSEWHERE:
        tested.update(matching_on(page, pattern))
    untested = [f"{example}  {example.language}: {example.text[:70]}" for example in EXAMPLES if example not in tested]
    assert not untested, "Give each of these to a test, with `runs`:\n" + "\n".join(untested)


def test_every_test_still_has_its_example():
    assert [pattern for pattern in ASKED_FOR if not matching(pattern)] == []
    for page, pattern, test in RUN_ELSEWHERE:
        assert matching_on(page, pattern), pattern
        assert Path(page).stem in (ROOT / "tests" / test).read_text().lower(), f"{test} does not read {page}"
