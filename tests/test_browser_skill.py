"""The bundled browser, in the sandbox, with real Chromium. Every page is on a loopback server that the test starts."""

import re
import shutil
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from benchmarks.memory import family
from tests.support import call

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")]

FORM = """<title>Shop</title><form action="/found"><input name="q" aria-label="Search"></form>
<a href="/away">Leave</a><a href="/found?q=tab" target="_blank">Tab</a><img src="http://{private}/picture">
<script>fetch("http://{private}/api"); new WebSocket("ws://{private}/socket"); document.cookie = "seen=1"</script>"""


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        found = f"<h1>Found {self.path.partition('=')[2]} with [{self.headers['cookie'] or ''}]</h1>"
        self.send_response(302 if self.path == "/away" else 200)
        self.send_header("location", f"http://{self.server.private}/secret")
        self.send_header("content-type", "text/html")
        self.end_headers()
        self.wfile.write((FORM.format(private=self.server.private) if self.path == "/" else found).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def sites():
    """Two servers. The test allows the first by name, so the second stands for any private address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as allowed, ThreadingHTTPServer(("127.0.0.1", 0), Site) as private:
        for site in (allowed, private):
            site.seen = []
            site.name = f"127.0.0.1:{site.server_port}"
            site.private = f"127.0.0.1:{private.server_port}"
            threading.Thread(target=site.serve_forever, daemon=True).start()
        yield allowed, private
        allowed.shutdown()
        private.shutdown()


def test_it_reads_types_clicks_and_looks_but_reaches_no_private_address(pi, server, sites):
    def ref(label):
        return re.search(rf'"{label}".*?\[ref=(\w+)\]', server.results()[0].text)[1]

    allowed, private = sites
    home = call("browser_open", url=f"http://{allowed.name}/")
    server.script(
        home,
        lambda _: [call("browser_type", ref=ref("Search"), text="tea", submit=True), call("browser_screenshot")],
        home,
        lambda _: [call("browser_click", ref=ref("Tab")), call("browser_click", ref="e999")],
        home,
        lambda _: [call("browser_click", ref=ref("Leave")), call("browser_open", url=f"http://{private.name}/")],
        "Done.",
    )
    pi("skills", "add", "browser")
    assert pi("-p", "go", env={"WEB_FETCH_ALLOW": allowed.name}, timeout=300).stdout == "Done.\n"
    assert "Shop" in server.results(1)[0].text and "has a private address" in server.results(1)[0].text
    typed, picture = server.results(2)
    assert "Found tea with [seen=1]" in typed.text and len(picture.images) == 1
    tab, stale = server.results(4)
    assert "Found tab" in tab.text and "no element 'e999'" in stale.text
    assert all("has a private address" in result.text for result in server.results(6))
    assert "/away" in allowed.seen and private.seen == []


def programs_under(pid):
    names = set()
    for member in family(pid):
        with suppress(OSError):
            names.add(Path(f"/proc/{member}/exe").readlink().name)
    return names


def test_an_idle_browser_is_closed_and_its_cookies_are_kept(pi, server, sites, paths):
    def wait_for_the_close(_):
        deadline = time.monotonic() + 60
        running.append(programs_under(process.pid))
        while {"chromium", "node"} & programs_under(process.pid) and time.monotonic() < deadline:
            time.sleep(0.1)
        running.append(programs_under(process.pid))
        return [call("browser_snapshot"), call("browser_open", url=f"http://{allowed.name}/found?q=again")]

    allowed, _ = sites
    running = []
    pi("skills", "add", "browser", "--user")
    skill = paths.home / "skills/browser/skill.py"
    skill.write_text(skill.read_text().replace("IDLE_SECONDS = 600", "IDLE_SECONDS = 3"))
    server.script(call("browser_open", url=f"http://{allowed.name}/"), wait_for_the_close, "Done.")
    process = pi.start("-p", "go", env={"WEB_FETCH_ALLOW": allowed.name})
    answer, warnings = process.communicate(timeout=300)
    assert answer == "Done.\n" and "cut off" not in warnings
    assert [names & {"chromium", "node"} for names in running] == [{"chromium", "node"}, set()]
    blank, found = server.results()
    assert "No page is open" in blank.text and "Found again with [seen=1]" in found.text
