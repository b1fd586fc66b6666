"""The examples in the first release's README, docs and guide, read from that commit, run against today's code.

Only the names of outside hosts and programs are replaced, with local ones. The models are scripted.
"""

import json
import re
import shlex
import subprocess
import sys
import tomllib

import PIL.Image
import pytest

from tests.promises.conftest import REPOSITORY, commit_and_tag, ok
from tests.support import KEY, call, extends
from tests.support.chat_server import ChatServer, GeminiServer
from tests.support.command import EXECUTABLE
from tests.support.skills import put
from tests.support.wheels import index_of


@pytest.fixture
def blocks(release):
    """The code blocks of one language on one page."""

    def find(page, language):
        found = re.findall(rf"^```{language}\n(.*?)^```$", (release / page).read_text(), re.DOTALL | re.MULTILINE)
        assert found
        return found

    return find


@pytest.fixture
def shell(project, env):
    """Runs lines as a user would paste them, and returns their output."""

    def run(script, cwd=project, **variables):
        variables = env | {"PATH": f"{EXECUTABLE.parent}:{env['PATH']}"} | variables
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
        return ok(subprocess.run(["bash", "-ec", script], cwd=cwd, env=variables, **options))

    return run


@pytest.fixture
def guide_skills(blocks):
    return {source.split()[1]: source for source in blocks("pi_agent/guide.md", "python")}


@pytest.fixture
def humanize(scratch):
    """A stand-in for the package, so that no network is needed."""
    return index_of(scratch, {("humanize", "4.0"): "def naturalsize(n, binary): return f'{n / 1e6} MB'"})


def python(source):
    return shlex.join([sys.executable, "-c", source])


def test_the_readme_and_the_python_api(blocks, shell, server, project):
    words, program = blocks("README.md", "python")
    streaming, scripted = blocks("docs/python-api.md", "python")
    put(project, {"skills/words.py": words})
    shell(python(scripted))  # it asserts its own result

    server.script(call("celsius", fahrenheit=212), "100 C")
    assert shell(python(program)) == "100 C\n"
    assert server.results()[0].text == "100.0"

    server.script("100 C. ", "0 C.")
    assert re.fullmatch(r"100 C\. finished 0 C\. 0\.\d+\n", shell(python(streaming)))
    assert server.user_text() == "What is 32 F in Celsius?"


def test_the_guide(blocks, guide_skills, humanize, pi, server, project, paths):
    [document] = blocks("pi_agent/guide.md", "markdown")
    put(paths.home, guide_skills | {"skills/release/SKILL.md": document})
    put(project, {"a.txt": "password hunter2"})
    PIL.Image.new("RGB", (30, 30)).save(project / "a.png")
    calls = [
        call("top_tasks", tasks=[{"title": "later"}, {"title": "now", "priority": "high"}], count=1),
        call("natural_size", count=5_000_000),
        call("show_picture", path="a.png"),
        call("bash", command="echo push --force"),
        call("review", path="a.txt"),
    ]
    server.script(calls, "Looks fine.", "Done.")
    assert ok(pi("-p", "/explain this pls", env=humanize)) == "Done.\n"
    tasks, size, picture, push, review = server.results()
    assert (tasks.text, size.text, review.text) == ('["now"]', "5.0 MB", "Review 1: Looks fine.")
    assert len(picture.images) == 1
    assert push.is_error and "No force pushes." in push.text
    assert server.user_text(0) == "Explain this please in plain words."
    assert "Use British spelling." in server.system(0) and "How to cut a release." in server.system(0)
    assert (server.tool_names(1), server.user_text(1)) == (["read"], "Review this:\npassword [password]")
    assert ok(pi("-p", "/runs")) == "0 so far\n"


def test_the_commands_for_skills(blocks, shell, project):
    [commands] = blocks("docs/skills.md", "sh")
    output = shell(commands)
    assert "1 passed" in output and "\n2\n" in output
    assert not (project / "skills/shout").exists()
    calculation = blocks("docs/bundled-skills.md", "sh")[1]
    assert shell(f"pi-agent skills add calculator\n{calculation}").endswith("92.36\n")


def test_the_commands_for_packs(blocks, guide_skills, humanize, shell, project, scratch):
    [commands] = blocks("docs/packs.md", "sh")
    commands = commands.replace("https://example.com", f"file://{scratch}")
    create, add, sync = (line.partition("#")[0] for line in commands.splitlines())
    put(project, guide_skills)
    shell(create)
    commit_and_tag(scratch / "team-kit", "v1")
    (scratch / "other").mkdir()
    shell(f"{add} --yes", scratch / "other", **humanize)
    put(scratch / "clone", {"pi-agent.lock": (scratch / "other/pi-agent.lock").read_text()})
    use = """pi-agent skills run natural_size '{"count": 2000000}'"""
    assert shell(f"{sync} --yes\n{use}", scratch / "clone", **humanize).endswith("2.0 MB\n")


def test_scripting_with_the_example_settings(blocks, shell, server, project, paths):
    settings = blocks("docs/settings.md", "toml") + blocks("docs/permissions.md", "toml")
    put(paths.home, {"config.toml": "".join(settings)})
    put(project, {"README.md": "Before.\n"})
    commit_and_tag(project, "v1")
    put(project, {"README.md": "After.\n"})
    server.script("One.", "Two.", "Three.")
    assert shell(*blocks("docs/scripting.md", "sh")) == "One.\nTwo.\nThree.\n"
    assert "+After." in server.user_text(0) and "After." in server.user_text(1)
    assert extends(server.requests[1], server.requests[2])
    assert "--- a prompt may start" in server.user_text(2)
    assert server.requests[0]["model"] == "claude-sonnet-5-5"


def test_endpoints_and_mcp_servers(blocks, pi, paths):
    [endpoints] = blocks("docs/providers.md", "toml")
    servers = json.loads(*blocks("docs/mcp.md", "json"))
    servers["mcpServers"]["everything"] = {
        "command": sys.executable,
        "args": [str(REPOSITORY / "tests/support/mcp_server.py")],
    }
    servers["mcpServers"]["tracker"]["url"] = "http://127.0.0.1:0/mcp"
    with ChatServer() as chat:
        put(paths.home, {"config.toml": endpoints.replace("https://llm.example.com/v1", chat.url)})
        put(paths.home, {"mcp.json": json.dumps(servers)})
        chat.script(call("mcp__everything__echo", text="hello"), "Done.")
        run = pi("--model", "work/big-coder", "-p", "Go", env={"WORK_LLM_KEY": KEY})
    assert ok(run) == "Done.\n" and chat.results()[0].text == "hello"
    assert "TRACKER_TOKEN is not set" in run.stderr


def test_the_search_agent(blocks, shell, paths):
    command = blocks("docs/bundled-skills.md", "sh")[0]
    with GeminiServer() as gemini:
        put(paths.home, {"config.toml": f'[endpoints.gemini]\nbase_url = "{gemini.url}/v1"\n'})
        gemini.script("The Nile.")
        assert shell(f"pi-agent skills add web --user\n{command}", GEMINI_API_KEY=KEY).endswith("The Nile.\n")
    assert gemini.tool_names() == ["web_search"] and "source URL" in gemini.system()


def test_an_installed_plugin(blocks, shell, scratch):
    [(group, points)] = tomllib.loads(*blocks("docs/python-api.md", "toml"))["project"]["entry-points"].items()
    [(name, module)] = points.items()
    package = {
        module.replace(".", "/") + ".py": blocks("README.md", "python")[0],
        "my_package-1.dist-info/METADATA": "Name: my-package\nVersion: 1\n",
        "my_package-1.dist-info/entry_points.txt": f"[{group}]\n{name} = {module}\n",
    }
    put(scratch / "site", package)
    calls_word_count = blocks("docs/python-api.md", "python")[1]  # it asserts its own result
    shell(python(calls_word_count), PYTHONPATH=str(scratch / "site"))


def test_the_example_sessions(release, blocks, shell, project):
    [transcript] = blocks("docs/sessions.md", "console")
    command, _, output = transcript.removeprefix("$ ").partition("\n")
    put(project, {"sessions/example.jsonl": (release / "sessions/example.jsonl").read_bytes()})
    # The changelog says that the tree is now folded, and that --all has every entry.
    assert shell(f"{command} --all").endswith(output)
    put(project, {"small.jsonl": blocks("docs/session-format.md", "json")[0]})
    assert "[greeted] assistant: Hi." in shell("pi-agent sessions tree small.jsonl --all")


def test_shell_completion(blocks, shell):
    for_bash = blocks("docs/terminal.md", "sh")[0].splitlines()[0]
    assert "pi-agent" in shell(f"{for_bash}\ncomplete -p pi-agent")
