"""The bundled skills, through the real command. The models are scripted, and the web is a loopback server."""

import json
import re
import shlex
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pi_agent.extensions.skills.shipped import shipped
from tests.support import KEY, Reply, call, extends
from tests.support.chat_server import GeminiServer
from tests.support.skills import put

ROOT = Path(__file__).parent.parent
EXA_KEY = "scripted-exa-key"


class Site(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if (self.path, self.headers["x-api-key"]) != ("/search", EXA_KEY):
            return self.answer(b'{"error": "Invalid API key"}', 401)
        self.server.seen.append(body)
        url = f"https://source.test/{len(self.server.seen)}"
        found = {"title": None, "url": url, "publishedDate": "2026-01-02", "highlights": [f"On {body['query']}."]}
        self.answer(json.dumps({"results": [found]}).encode())

    def do_GET(self):
        self.server.seen.append(self.path)
        with suppress(ConnectionError):
            if self.path.startswith("/to/"):
                self.answer(b"", 302, location=self.path.removeprefix("/to/") or "/to/")
            elif self.path.startswith("/drip"):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n" + b"\r\n" * (self.path == "/drip-body"))
                while not self.server.stopping.wait(0.1):
                    self.wfile.write(b"x")
            else:
                self.answer(*PAGES.get(self.path, (b"", 404)))

    def answer(self, body, status=200, kind="text/html", **headers):
        self.send_response(status)
        for name, value in {"content-type": kind, "content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


PAGES = {
    "/caf%C3%A9": (b"<script>x()</script><p>Caf\xe9 &amp; bar</p>", 200, "text/html; charset=latin-1"),
    "/long": (b"a" * 15_000 + b"the end", 200, "text/plain"),
    "/huge": (b"a" * 5_000_001,),
    "/unfinished": (b"<p>Start</p>" + b"<a " * 300_000,),
    "/picture": (b"GIF89a", 200, "image/gif"),
}


@pytest.fixture
def site(pi):
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.seen, server.stopping, server.url = [], threading.Event(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        pi.env |= {"EXA_BASE_URL": server.url, "EXA_API_KEY": EXA_KEY}
        yield server
        server.stopping.set()
        server.shutdown()


def use(pi, server, name, *calls, options=()):
    """Switch a skill on, have the model make these calls in one reply, and return their results."""
    pi("skills", "add", name)
    server.script(list(calls), "Done.")
    done = pi("-p", "go", *options)
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr
    return server.results()


@pytest.mark.parametrize("name", shipped())
def test_its_own_tests_pass(pi, name):
    done = pi("skills", "test", name)
    assert done.returncode == 0 and " passed" in done.stdout, done.stderr


def test_they_are_off_until_added(pi):
    rows = json.loads(pi("skills", "list", "--json").stdout)
    names = [
        "aside",
        "browser",
        "calculator",
        "code",
        "files",
        "goal",
        "matrix",
        "memory",
        "subagent",
        "telegram",
        "todo",
        "web",
    ]
    assert {row["name"]: row["status"] for row in rows} == dict.fromkeys(names, "off")


def test_calculator(pi, server):
    expressions = ["3*4.50 + 2*5.25 + 24*0.85 + 32 + 4*3.99", "9**9**9**9"]
    total, power = use(pi, server, "calculator", *(call("calculator", expression=text) for text in expressions))
    assert total.text == "92.36"
    assert power.is_error and "too large" in power.text


def test_files_work_in_read_only_mode(pi, server, project):
    put(project, {".gitignore": "skills/\n*.log\n", "src/a.py": "needle\n", "src/a.log": "needle\n"})
    calls = call("grep", pattern="needle"), call("find", pattern="a.*"), call("ls")
    results = use(pi, server, "files", *calls, options=["--permissions", "read-only"])
    assert [result.text for result in results] == ["src/a.py:1:needle", "src/a.py", ".gitignore\nsrc/"]


def test_web_search_gives_sources_and_reports_a_wrong_key(pi, server, site):
    [result] = use(pi, server, "web", call("web_search", query="rivers", count=2))
    assert result.text == "https://source.test/1\n2026-01-02\nOn rivers."
    assert site.seen == [{"query": "rivers", "type": "auto", "numResults": 2, "contents": {"highlights": True}}]
    wrong = pi("skills", "run", "web_search", '{"query": "x"}', env={"EXA_API_KEY": "wrong"})
    assert wrong.returncode == 1 and "Exa answered 401" in wrong.stderr


def test_web_fetch_refuses_a_private_address_however_it_is_written(pi, server, site):
    hosts = ["127.0.0.1", "localhost", "127.1", "2130706433", "user@127.0.0.1"]
    results = use(pi, server, "web", *(call("web_fetch", url=f"http://{host}:{site.server_port}/") for host in hosts))
    assert [result.is_error and "private address" in result.text for result in results] == [True] * len(hosts)
    assert site.seen == []


def test_web_fetch_reads_an_allowed_host_within_limits(pi, server, site):
    pi.env["WEB_FETCH_ALLOW"] = f"127.0.0.1:{site.server_port}"
    expected = {
        "/to//café": f"Source: {site.url}/caf%C3%A9\n\nCafé & bar",
        "/long": "[7 more characters. Go on with offset=15000.]",
        "/unfinished": "\n\nStart",
        "/huge": "is over 5 MB.",
        "/picture": "is image/gif, which is not text.",
        "/absent": "answered 404.",
        "/to/": "Gave up after 5 redirects.",
        "/to/file:///notes.txt": "is not an http or https address.",
        f"/to/http://localhost:{site.server_port}/inside": "WEB_FETCH_ALLOW=localhost.",
    }
    calls = [call("web_fetch", url=site.url + path) for path in expected]
    *results, rest = use(pi, server, "web", *calls, call("web_fetch", url=f"{site.url}/long", offset=15_000))
    for result, ending in zip(results, expected.values(), strict=True):
        assert result.text.endswith(ending)
    assert rest.text.endswith("/long\n\nthe end")
    assert "/inside" not in site.seen


def test_web_fetch_gives_up_on_a_server_that_drips(pi, server, site, project):
    pi.env["WEB_FETCH_ALLOW"] = "127.0.0.1"
    pi("skills", "add", "web")
    file = project / "skills/web/download.py"
    file.write_text(file.read_text().replace("20.0", "1.0"))
    calls = [call("web_fetch", url=f"{site.url}/drip-{part}") for part in ("headers", "body")]
    results = use(pi, server, "web", *calls, options=["--trust"])
    assert [result.text[-17:] for result in results] == ["it took over 1 s."] * 2


def test_sub_agents_run_at_once_in_fresh_linked_sessions(pi, server, paths):
    together = threading.Barrier(3, timeout=60)

    def child(request):
        together.wait()
        assert len(request["messages"]) == 1
        return f"Report on {re.search(r'part .', json.dumps(request['messages']))[0]}"

    pi("skills", "add", "subagent")
    server.script(call("subagent", tasks=["part a", "part b", "part c"], tools=["read"]), child, child, child, "Done.")
    assert pi("-p", "split it").stdout == "Done.\n"
    reports = [f"## Task {number}\nReport on part {part}" for number, part in enumerate("abc", 1)]
    assert server.results()[0].text == "\n\n".join(reports)
    assert [server.tool_names(index) for index in (1, 2, 3)] == [["read"]] * 3
    headers = [json.loads(file.read_text().split("\n")[0]) for file in paths.home.glob("sessions/**/*.jsonl")]
    [parent] = [header["id"] for header in headers if not header.get("origin")]
    assert [header.get("origin") for header in headers].count(parent) == 3


def test_a_sub_agent_has_its_parents_permissions_and_no_more_tools(pi, server, project):
    pi("skills", "add", "subagent")
    server.script(call("subagent", tasks=["write"]), call("write", path="a.txt", content="a"), "Refused.")
    server.script(call("subagent", tasks=["run"], tools=["bash"]), "Done.")
    assert pi("-p", "go", "--permissions", "read-only", "--tools", "subagent,write").returncode == 0
    assert "read-only mode" in server.results(2)[0].text and not (project / "a.txt").exists()
    assert "no tool named 'bash'" in server.results()[0].text


@pytest.mark.parametrize(("limit", "tasks", "requests"), [("--max-turns=3", 5, 3), ("--max-cost=1", 1, 2)])
def test_sub_agents_spend_their_parents_budget(pi, server, limit, tasks, requests):
    pi("skills", "add", "subagent")
    server.script(call("subagent", tasks=["work"] * tasks))
    server.default = Reply(call("bash", command="true"), usage={"output_tokens": 100_000})
    assert pi("-p", "go", limit).returncode == 3
    assert len(server.requests) == requests


def test_memory_loads_once_in_a_session_and_carries_over_to_the_next(pi, server, project):
    put(project, {"SOUL.md": "Speak like a sailor.", "MEMORY.md": "- Uses vim\n", "deep/.keep": "", ".git/HEAD": ""})
    pi.cwd = project / "deep"
    use(pi, server, "memory", call("remember", text="Likes tea", lasting=True), call("remember", text="Met Ada"))
    assert "Speak like a sailor." in server.system()

    server.script(call("memory_search", query="tea"), "Tea.")
    pi("-c", "-p", "what do I drink?")
    assert server.results()[0].text == "MEMORY.md:2: - Likes tea"
    assert json.dumps(server.requests[-1]).count("Uses vim") == 1
    assert extends(server.requests[1], server.requests[2])

    server.script("Ahoy.")
    pi("-p", "hello")
    assert "- Likes tea" in server.system() and "- Met Ada" in server.system()


def test_the_search_agent_of_the_docs(pi, paths, site):
    page = (ROOT / "docs/bundled-skills.md").read_text().partition("## A search agent")[2]
    setup = re.search(r"`pi-agent (skills add web[^`]*)`", page)[1].split()
    *options, question = shlex.split(re.search(r"```sh\npi-agent (.*?)```", page, re.DOTALL)[1].replace("\\\n", ""))

    def cite(request):
        return " ".join(re.findall(r"https://source\.test/\d", json.dumps(request)))

    with GeminiServer() as gemini:
        put(paths.home, {"config.toml": f'[endpoints.gemini]\nbase_url = "{gemini.url}/v1"\n'})
        pi.env |= {"GEMINI_API_KEY": KEY, "ANTHROPIC_API_KEY": None}
        assert pi(*setup).returncode == 0
        gemini.script([call("web_search", query="Nile"), call("web_search", query="Amazon")])
        gemini.script(call("web_search", query="the dispute"), cite, call("web_search", query="discharge"), cite)
        first, second = pi(*options, question), pi("-c", *options, "Which carries more water?")
    assert gemini.rejected == []
    assert sorted(first.stdout.split()) == [f"https://source.test/{number}" for number in (1, 2, 3)]
    assert second.stdout.split()[-1] == "https://source.test/4"
    assert sorted(search["query"] for search in site.seen) == ["Amazon", "Nile", "discharge", "the dispute"]
    assert [gemini.tool_names(index) for index in range(5)] == [["web_search"]] * 5
    assert "source URL" in gemini.system() and question in gemini.user_text()
