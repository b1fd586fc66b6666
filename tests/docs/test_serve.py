"""The examples of schedules, the service and chats. The model is scripted, and Telegram is a stand-in."""

import json
import re
import shlex
import subprocess

import pytest

from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.pairing import Pairing
from pi_agent.frontends.serve.database import Database
from tests.docs.pages import runs
from tests.frontends.serve.channels.conftest import OWNER
from tests.frontends.serve.channels.conftest import serving as serving
from tests.frontends.serve.channels.conftest import telegram as telegram
from tests.frontends.serve.channels.test_chats import answer_to
from tests.support import call
from tests.support.skills import put, skill
from tests.support.telegram_server import TOKEN


@runs(add=r"sh: pi-agent schedule add ", log=r"sh: pi-agent schedule log")
def test_a_job_is_added_run_and_logged(add, log, shell, server, paths):
    put(paths.home, {"skills/builds.py": skill("return 'Build 7 failed.'", "failed_builds")})
    put(paths.project, {"logs/huge.log": ""})
    with (paths.project / "logs/huge.log").open("w") as sparse:
        sparse.truncate(2 * 2**30)
    server.script("The news.")
    shell(add)
    [job] = json.loads(shell("pi-agent schedule list --json"))
    result = shell(f"pi-agent schedule run {job['id']}")
    if "--tool" in add.text:
        assert (result.strip(), server.requests) == ("logs/huge.log", [])
    else:
        assert result == "The news.\n"
        assert shlex.split(add.text)[-1] in server.user_text()
        assert ("Build 7 failed." in server.user_text()) == ("--if" in add.text)
    assert job["id"] in shell(log)


@runs(command=r"sh: pi-agent service install")
def test_the_service_is_handed_to_its_manager(command, shell, home):
    """The manager is a stand-in that notes its arguments, so nothing starts."""
    shell(command)
    [definition] = [*home.rglob("*.service"), *home.rglob("*.plist")]
    assert "serve" in definition.read_text()
    assert definition.stem in (home / "service-manager.log").read_text()


@runs(command=r"sh: pi-agent pair\b")
def test_pairing(command, shell, paths):
    owner = Address("telegram", "7")
    stranger = Address("telegram", "8")
    with Database(paths) as database:
        pairing = Pairing(database)
        pairing.approve(pairing.code_to_tell(owner, "Ada", "7"), as_owner=True)
        code = pairing.code_to_tell(stranger, "Bob", "8")
        shell.placeholders = {"CODE": code, "SENDER": "7"}
        printed = shell(command)
        assert pairing.is_paired(stranger) == ("CODE" in command.text)
        assert pairing.is_owner(stranger) == ("--owner" in command.text)
        assert pairing.is_paired(owner) == ("--remove" not in command.text)
    assert (code in printed) == (command.text in ("pi-agent pair", "pi-agent pair --json"))


@pytest.mark.slow
@pytest.mark.fresh_commands
@runs(command=r"sh: (TELEGRAM_BOT_TOKEN=\S+ )?pi-agent serve$")
def test_serve_answers_a_chat(command, shell, serving, telegram, server):
    serving.pair(OWNER)
    shell.placeholders = {"123456:ABC...": TOKEN}
    env = shell.env | telegram.env
    if "TELEGRAM_BOT_TOKEN" in command.text:
        del env["TELEGRAM_BOT_TOKEN"]
    server.script("Hello, Ada.")
    with subprocess.Popen(["bash", "-c", f"exec env {shell.fill_in(command)}"], cwd=shell.cwd, env=env) as process:
        try:
            telegram.write(OWNER, "Hello")
            assert telegram.read(OWNER).text == "Hello, Ada."
        finally:
            process.terminate()


@pytest.mark.slow
@runs(question=r"text: Run this command outside the sandbox\?\n\n```")
def test_a_question_in_a_chat(question, shell, serving, telegram, server):
    serving.pair(OWNER)
    serving.start()
    answer_to(telegram, "/start")
    command = re.search(r"```\n(.*)\n```", question.text)[1]
    server.script(call("bash", command=command, unsandboxed=True), "It was refused.")
    telegram.write(OWNER, "Restart the blog")
    asked = telegram.read(OWNER)
    code = asked.buttons["Refuse"].split()[1]
    assert answer_to(telegram, asked.buttons["Refuse"]) == "Answered: Refuse"
    shown = re.sub(r"/answer \w+", f"/answer {code}", question.text)
    assert asked.text.replace("```", "").split() == shown.replace("```", "").split()
