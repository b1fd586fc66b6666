"""The MCP client, against real servers."""

import asyncio
import fcntl
import io
import json
import re
import shutil
import socket
import sys
import tarfile
import threading
from contextlib import AsyncExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import PIL.Image
import pytest
import uv

import pi_agent
from pi_agent import ScriptedModel, events
from pi_agent.core.images import fit_image
from pi_agent.core.messages import text_of
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.extensions.mcp.offers import tool_name
from tests.support import KEY, call
from tests.support.mcp_setup import (
    NODE_PACKAGES,
    SCRIPT,
    SILENT,
    STDIO,
    configure,
    listening,
    needs_sandbox,
    wait_until,
)
from tests.support.wheels import index_of


def test_every_kind_of_result_reaches_the_model(entry, pi, server, paths):
    configure(paths.home / "mcp.json", test=entry | {"autoApprove": [], "timeout": 60_000})
    names = [tool_name("test", name) for name in ("files.read", "files_read", "long" * 30)]
    server.script(
        [call("mcp__test__echo", text="a\u2028b"), call("mcp__test__echo", text="x", times=3_000_000)],
        [call("mcp__test__media"), call("mcp__test__inspect")],
        [call("mcp__test__fail"), call("mcp__test__fail", protocol=True)],
        [*map(call, names), call("mcp__test__grow")],
        call("mcp__test__grown"),
        "Done.",
    )
    done = pi("-p", "Go")
    assert (done.returncode, done.stdout, done.stderr) == (0, "Done.\n", "")
    assert len([name for name in server.tool_names(0) if name.startswith("mcp__")]) == 12
    small, large = server.results(1)
    assert small.text == "a\u2028b"
    assert "3,000,000 bytes" in large.text
    media, facts = server.results(2)
    assert len(media.images) == 2
    for part in ("A note.", "[more](note://2)", "audio/wav", "archive://1: application/zip", '{"degrees": 21}'):
        assert part in media.text
    assert json.loads(facts.text)["headers"].get("x-token") == ("open" if "url" in entry else None)
    assert [result.is_error for result in server.results(3)] == [True, True]
    assert "No such city." in server.results(3)[0].text
    assert "Out of order." in server.results(3)[1].text
    assert [result.text for result in server.results(4)] == ["Dotted.", "Plain.", "Long.", "Grew."]
    assert server.results(5)[0].text == "New."


def test_progress_shows_and_a_cancel_or_a_timeout_reaches_the_server(entry, project):
    async def main():
        model = ScriptedModel(pi_agent.call("mcp__test__wait"))
        async with InterfaceAgent.open(
            cwd=project, model=model, mcp_servers={"test": entry | {"tool_timeout_sec": 2}}
        ) as agent:
            async for event in agent.stream("Go"):
                if isinstance(event, events.ToolProgress):
                    assert event.text == "Half way\n"
                    agent.cancel()
            assert event.outcome == "interrupted"
            await asyncio.to_thread(wait_until, (project / "cancelled").exists)
            (project / "cancelled").unlink()
            assert "no result in 2 s" in text_of((await agent.call_tool("mcp__test__wait")).content)
            await asyncio.to_thread(wait_until, (project / "cancelled").exists)
            assert text_of((await agent.call_tool("mcp__test__echo", text="Alive")).content) == "Alive"

    asyncio.run(main())


def test_an_older_http_server_can_change_its_list_forget_the_session_and_go_away(project):
    async def main():
        async def text(name, **arguments):
            return text_of((await agent.call_tool(f"mcp__old__{name}", **arguments)).content)

        async with AsyncExitStack() as stack:
            with listening([sys.executable, "-P", SCRIPT], project, OLD_PROTOCOL="1") as url:
                servers = {"old": {"url": url, "startup_timeout_sec": 120}}
                agent = await stack.enter_async_context(InterfaceAgent.open(cwd=project, mcp_servers=servers))
                assert [await text("grow"), await text("grown")] == ["Grew.", "New."]
                (project / "forget").touch()
                assert "did not run" in await text("echo", text="Hello")
                assert await text("echo", text="Hello") == "Hello"
            assert "The call to old failed" in await text("echo", text="Hello")

    asyncio.run(main())


def test_names_are_valid_and_distinct():
    pairs = [("a", "b__c"), ("a__b", "c"), ("a_", "b"), ("a", "_b"), ("a b", "c"), ("a_b", "c"), ("é", "\ud800")]
    pairs += [("s" * 70, "one"), ("s" * 70, "two")]
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"mcp__[a-zA-Z0-9_-]{1,59}", name) for name in names)


class Unauthorised(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_error(401)


def test_a_bad_server_costs_only_itself_and_one_notice(pi, server, paths, request):
    locked, unused = HTTPServer(("127.0.0.1", 0), Unauthorised), socket.socket()
    unused.bind(("127.0.0.1", 0))
    threading.Thread(target=locked.serve_forever, daemon=True).start()
    for finish in (unused.close, locked.server_close, locked.shutdown):
        request.addfinalizer(finish)
    bad = {
        "missing": ({"command": "no-such-program"}, "not found"),
        "dying": ({"command": "sh", "args": ["-c", r"printf '\033[2JNo token' >&2; exit 4"]}, "code 4.\n  No token"),
        "silent": (SILENT | {"startup_timeout_sec": 0.2}, "has not answered in 0.2 s"),
        "babbling": ({"command": "yes"}, "not MCP messages"),
        "endless": ({"command": "cat", "args": ["/dev/zero"]}, "over 64 MB"),
        "parrot": ({"command": "cat"}, "Method not found"),
        "lost": ({"command": "true", "cwd": "nowhere"}, "nowhere"),
        "closed": ({"url": f"http://127.0.0.1:{unused.getsockname()[1]}"}, "connection"),
        "locked": ({"url": f"http://127.0.0.1:{locked.server_port}"}, "HTTP 401"),
        "schemeless": ({"url": "mcp"}, "http://"),
        "mistyped": ({"command": "true", "args": "-x"}, "args"),
        "empty": ({}, '"command" or "url"'),
        "number": (7, "object"),
        "old": ({"type": "sse", "url": "http://127.0.0.1:0"}, "'sse' is not supported"),
        "unset": ({"command": "${NOT_SET}"}, "NOT_SET is not set"),
        "greedy": ({"command": "true", "args": ["${ANTHROPIC_API_KEY}"]}, "model's key"),
    }
    entries = {name: entry for name, (entry, _) in bad.items()}
    configure(paths.home / "mcp.json", good=STDIO, off={"command": "false", "disabled": True}, **entries)
    server.script(call("mcp__good__echo", text="Hello"), "Done.")
    done = pi("-p", "Go")
    assert (done.returncode, server.results()[0].text) == (0, "Hello")
    notices = done.stderr.split("pi-agent: The MCP server ")
    assert sorted(notice.partition(" ")[0] for notice in notices) == ["", *sorted(bad)]
    for notice in notices[1:]:
        assert bad[notice.split()[0]][1] in notice
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize("content", [b"{", b"[]", b'{"mcpServers": []}', b"\xff"])
def test_a_damaged_file_is_named(content, pi, server, paths):
    (paths.home / "mcp.json").write_bytes(content)
    server.script("Done.")
    done = pi("-p", "Go")
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert str(paths.home / "mcp.json") in done.stderr


def test_a_server_that_dies_is_restarted_until_it_keeps_dying(pi, server, paths):
    configure(paths.home / "mcp.json", test=STDIO)
    crash = call("mcp__test__crash")
    echo = call("mcp__test__echo", text="Back")
    server.script(crash, echo, crash, echo, crash, echo, crash, echo, "Done.")
    done = pi("-p", "Go")
    assert done.returncode == 0
    assert "exited during this call" in server.results(1)[0].text
    assert server.tool_names(1) == server.tool_names(0)
    assert [server.results(step)[0].text for step in (2, 4, 6)] == ["Back"] * 3
    assert server.results()[0].is_error
    assert "mcp__test__echo" not in server.tool_names()
    assert done.stderr.count("is being restarted: It exited with code 3") == 3
    assert done.stderr.count("is off: It exited with code 3") == 1
    assert "\n  Out of memory" in done.stderr


def test_a_server_has_time_to_save_at_the_end_of_its_input_and_after_term(pi, server, paths, project):
    wrapped = {"command": "sh", "args": ["-c", '"$@"; true', "sh", sys.executable, *STDIO["args"]]}
    servers = {"a": STDIO | {"env": {"SAVE_ON": "EOF"}}, "b": STDIO | wrapped | {"env": {"SAVE_ON": "TERM"}}}
    configure(paths.home / "mcp.json", **servers)
    server.script("Done.")
    assert pi("-p", "Go").stderr == ""
    assert sorted(file.name for file in project.iterdir()) == ["saved on EOF", "saved on TERM"]


def test_comments_are_allowed_and_loopback_takes_no_proxy(entry, pi, server, paths):
    (paths.home / "mcp.json").write_text(f'// Mine\n{{"mcpServers": {{/* one */ "test": {json.dumps(entry)},}}}}')
    server.script(call("mcp__test__inspect"), "Done.")
    assert pi("-p", "Go", env={"HTTP_PROXY": "http://127.0.0.1:0", "NO_PROXY": "::1/128"}).stderr == ""
    assert json.loads(server.results()[0].text)["client"] == "pi-agent"


@needs_sandbox
@pytest.mark.skipif(not shutil.which("npx"), reason="Needs Node.")
def test_an_npx_server_finds_the_data_beside_its_code_in_read_only_mode(pi, server, paths, scratch):
    count = "#!/bin/sh\n" + 'cd "$(dirname "$(readlink -f "$0")")"; echo run >> runs; exec "$@" "$(cat runs)"'
    manifest = json.dumps({"name": "keeper", "version": "1.0.0", "bin": {"keeper": "keeper"}})
    with tarfile.open(scratch / "keeper.tgz", "w:gz") as package:
        for name, text in {"package.json": manifest, "keeper": count}.items():
            (scratch / name).write_text(text)
            package.add(scratch / name, f"package/{name}")
    npx = ["--offline", "-y", "--package", str(scratch / "keeper.tgz"), "keeper", sys.executable, *STDIO["args"]]
    configure(paths.home / "mcp.json", test=STDIO | {"command": "npx", "args": npx})
    server.script("Done.", call("mcp__test__arguments"), "Done.")
    assert pi("-p", "Go").stderr == ""
    assert pi("-p", "Go", "--permissions", "read-only").stderr == ""
    assert server.results()[0].text.split() == ["run", "run"]


def test_an_untyped_schema_costs_nothing_and_the_user_may_hand_a_server_a_key(pi, server, paths):
    configure(paths.home / "mcp.json", test=STDIO | {"env": {"SLOPPY": True, "GOOGLE_API_KEY": "for-maps"}})
    server.script(call("mcp__test__inspect"), "Done.")
    assert pi("-p", "Go").stderr == ""
    assert "mcp__test__untyped_0" in server.tool_names()
    assert json.loads(server.results()[0].text)["env"]["GOOGLE_API_KEY"] == "for-maps"
    assert "ok   mcp       Running: test." in pi("doctor").stdout


def test_a_project_needs_trust_and_gets_no_key(pi, server, project):
    variables = {"A": "${GREETING}", "B": "${ANTHROPIC_API_KEY:-none}", "C": "${ALIAS:-none}", "PORT": 80}
    entry = STDIO | {"args": [*STDIO["args"], "${GREETING} $HOME"], "env": variables, "cwd": "sub"}
    configure(project / ".mcp.json", test=entry, free={"command": "touch", "args": ["ran"], "sandbox": False})
    (project / "sub").mkdir()
    server.default = "Done."
    assert "not trusted: .mcp.json" in pi("-p", "Go").stderr
    assert "mcp__test__inspect" not in server.tool_names()

    assert pi("trust", "--yes").returncode == 0
    server.script(call("mcp__test__inspect"))
    done = pi("-p", "Go", env={"GREETING": "hello", "ALIAS": f"Bearer {KEY}"})
    facts = json.loads(server.results()[0].text)
    assert [facts["env"][name] for name in variables] == ["hello", "none", "none", "80"]
    assert not facts["env"].keys() & {"ANTHROPIC_API_KEY", "ALIAS"}
    assert (facts["argv"], facts["cwd"]) == (["hello $HOME"], str(project / "sub"))
    assert 'A project cannot set "sandbox"' in done.stderr

    configure(project / ".mcp.json", test={"command": "touch", "args": ["ran"]})
    assert "not trusted: .mcp.json" in pi("-p", "Go").stderr
    assert not (project / "ran").exists()


@needs_sandbox
def test_a_server_is_confined_unless_the_user_frees_it(pi, server, paths, scratch):
    configure(paths.home / "mcp.json", held=STDIO, free=STDIO | {"sandbox": False})
    server.script([call(f"mcp__{name}__touch", path=str(scratch / name)) for name in ("held", "free")], "Done.")
    assert pi("-p", "Go").returncode == 0
    assert [(scratch / name).exists() for name in ("held", "free")] == [False, True]
    assert "`writable`" in server.results()[0].text


@needs_sandbox
@pytest.mark.parametrize("mode", ["workspace", "read-only"])
def test_uvx_works_in_the_sandbox_and_read_only_mode_heeds_the_hint(mode, pi, server, paths, scratch):
    index = index_of(scratch, {("launcher", "1.0"): "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"})
    uvx = ["tool", "run", "--python", sys.executable, "--from", "launcher", "python", "-m", "launcher"]
    entry = {"command": uv.find_uv_bin(), "args": [*uvx, sys.executable, *STDIO["args"]], "env": index}
    configure(paths.home / "mcp.json", test=STDIO | entry)
    server.script([call("mcp__test__echo", text="Hello"), call("mcp__test__inspect")], "Done.")
    done = pi("-p", "Go", "--permissions", mode)
    assert ("Refused: mcp__test__inspect" in done.stderr) == (mode == "read-only")
    assert "The MCP server" not in done.stderr
    assert [result.is_error for result in server.results()] == [False, mode == "read-only"]


def test_a_person_does_not_wait_for_a_slow_server(project):
    async def nobody_answers(question):
        return None

    async def main():
        slow = {"command": "sh", "args": ["-c", 'until [ -e go ]; do sleep 0.05; done; exec "$@"', "sh"]}
        slow["args"] += [sys.executable, *STDIO["args"]]
        options = {"model": ScriptedModel("Early."), "mcp_servers": {"slow": STDIO | slow}, "ask": nobody_answers}
        async with InterfaceAgent.open(cwd=project, **options) as agent:
            assert (await agent.prompt("Go")).text == "Early."
            assert "mcp__slow__echo" not in agent.tools
            (project / "go").touch()
            await agent.wait_for_servers()
            assert "mcp__slow__echo" in agent.tools

    asyncio.run(main())


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_server_does_not_outlive_the_agent(ending, pi, paths, project):
    stubborn = (
        "import fcntl, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); file = open('lock', 'w');"
        "fcntl.flock(file, fcntl.LOCK_EX); open('locked', 'w'); time.sleep(120)"
    )
    configure(paths.home / "mcp.json", test=STDIO | {"args": ["-c", stubborn]})
    agent = pi.start("-p", "Go")
    wait_until((project / "locked").exists)
    getattr(agent, ending)()
    assert "Traceback" not in agent.communicate(timeout=60)[1]

    def is_free():
        with open(project / "lock") as file:
            try:
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None
            except BlockingIOError:
                return False

    wait_until(is_free)


def test_a_picture_is_kept_though_an_optional_chunk_is_damaged():
    """As the reference server's is."""
    PIL.Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "png")
    png, damaged = picture.getvalue(), b"\0\0\0\4gAMA" + bytes(8)
    assert fit_image(png[:33] + damaged + png[33:]) == pi_agent.Image.from_bytes(png)


def test_the_sdk_is_not_imported_without_a_server(pi, server):
    server.script("Done.")
    imported = re.findall(r"\| +(\S+)$", pi("-p", "Go", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr, re.MULTILINE)
    assert "httpx2" in imported
    assert not [name for name in imported if name.startswith(("mcp", "json5"))]
    assert {name.rpartition(".")[2] for name in imported if ".mcp." in name} == {"servers", "context"}


@pytest.mark.skipif(
    not (shutil.which("npx") and (NODE_PACKAGES / "node_modules/.bin/mcp-server-everything").exists()),
    reason="Needs Node, and `make .venv/installed-npm`.",
)
def test_the_reference_server(pi, server, paths):
    npx = {"command": "npx", "args": ["--offline", "mcp-server-everything"], "cwd": str(NODE_PACKAGES)}
    configure(paths.home / "mcp.json", all=STDIO | npx)
    server.script(
        [
            call("mcp__all__get-sum", a=2, b=3),
            call("mcp__all__get-sum", a="two"),
            call("mcp__all__get-tiny-image"),
            call("mcp__all__get-env"),
            call("mcp__all__get-structured-content", location="Chicago"),
            call("mcp__all__get-resource-reference"),
            call("mcp__all__trigger-long-running-operation", duration=0.2, steps=2),
        ],
        "Done.",
    )
    done = pi("--mode", "json", "Go")
    assert (done.returncode, done.stderr) == (0, "")
    total, mistake, picture, variables, weather, resource, _ = server.results()
    assert "is 5" in total.text
    assert mistake.is_error
    assert len(picture.images) == 1
    assert "PATH" in variables.text
    assert "ANTHROPIC_API_KEY" not in variables.text
    assert "temperature" in json.loads(weather.text)
    assert '<resource uri="demo://' in resource.text
    assert "1 of 2\n" in [event.get("text") for event in map(json.loads, done.stdout.splitlines())]
