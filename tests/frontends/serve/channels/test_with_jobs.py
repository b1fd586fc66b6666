"""Chats, schedules and new skills together, through the real command. The model is scripted."""

import re
import shlex
import subprocess
from pathlib import Path

from tests.frontends.serve.channels.conftest import OWNER, code_in
from tests.frontends.serve.channels.test_chats import GUEST, answer_to
from tests.support import call
from tests.support.skills import WORD_COUNT, write
from tests.support.telegram_server import TOKEN, TelegramServer


def test_only_the_owner_approves_a_skill_or_a_job(serving, telegram, server):
    serving.pair(OWNER, GUEST)
    serving.start()
    answer_to(telegram, "/start")
    job = call("schedule", action="add", at="in 1s", tool="word_count", arguments={"text": "one two three"})
    server.script(write("skills/words.py", WORD_COUNT), job, "Set up.")
    telegram.write(GUEST, "Count words later")
    question = telegram.read(OWNER)
    assert "def word_count" in question.text and list(question.buttons) == ["Trust", "Skip"]
    assert answer_to(telegram, question.buttons["Trust"]) == "Answered: Trust"
    question = telegram.read(OWNER)
    assert "Add this job?" in question.text and "one two three" in question.text
    assert answer_to(telegram, question.buttons["Approve"]) == "Answered: Approve"
    assert telegram.read(OWNER).text == "3"
    telegram.wait_for(lambda: telegram.sent[GUEST][-1].text == "Set up.")
    assert not any(sent.buttons or sent.text == "3" for sent in telegram.sent[GUEST])


def test_the_page_leads_to_an_assistant_with_memory_and_a_morning_summary(serving, server, pi, home):
    """Runs the commands of docs/always-on.md, but for the installation and the service."""
    page = (Path(__file__).parents[4] / "docs/always-on.md").read_text()
    lines = [line for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) for line in block.splitlines()]
    commands = [line for line in lines if not re.match(r"uv |pi-agent (serve|service|pair)", line)]
    script = (
        "\n".join(commands)
        .replace("pi-agent s", f"{shlex.quote(str(pi.executable))} s")
        .replace("123456:ABC...", TOKEN)
    )
    subprocess.run(["sh", "-e", "-c", script], env=pi.env, cwd=home, check=True, capture_output=True)
    pi.cwd = home / "assistant"
    with TelegramServer() as telegram:
        serving.env = {"TELEGRAM_BASE_URL": telegram.env["TELEGRAM_BASE_URL"]}
        serving.start()
        assert pi("pair", code_in(answer_to(telegram, "/start"))).returncode == 0
        assert "You are paired" in telegram.read(OWNER).text
        server.script(call("remember", text="The dentist is on Friday.", lasting=True), "Noted.", "Dentist on Friday.")
        assert answer_to(telegram, "Remember that the dentist is on Friday") == "Noted."

        job = re.search(r'"id": "(\w+)"', pi("schedule", "list", "--json").stdout)[1]
        assert pi("schedule", "run", job).returncode == 0
        assert telegram.read(OWNER).text == "Dentist on Friday."
        assert "The dentist is on Friday." in server.system()

        server.script("At nine.")
        assert answer_to(telegram, "At what time?") == "At nine."
        assert server.user_text().endswith("Scheduled jobs have sent this to the chat:]\nDentist on Friday.")
        serving.stop()
    assert not telegram.mistakes
