"""`pi-agent sessions`, as a user runs it."""

import json
import os
import signal
from contextlib import closing
from html.parser import HTMLParser

import pexpect
import pytest
from markdown_it import MarkdownIt

from pi_agent.core.messages import Assistant, Image, Text, Thinking, ToolCall, ToolResult, User
from pi_agent.session import catalog
from pi_agent.session.entries import Compaction, Label, Move, Name, Note
from pi_agent.session.locate import SUBAGENTS, latest_session, project_folder, session_folder
from pi_agent.session.session import Session
from tests.support import HttpError, call


def store(folder, project, *lines, origin=None):
    with closing(Session.create(folder, project, origin)) as session:
        for line in lines:
            session.append(User([Text(line)]) if isinstance(line, str) else line)
    return session


def data(pi, *arguments):
    done = pi("sessions", *arguments, "--json")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_list_and_search(pi, paths, project, scratch):
    old = store(project_folder(paths), project, "Mend the Café", Move(None), "elsewhere", Name("a"), Name("Mending"))
    linked = store(session_folder(paths, "sessions"), project, 'say "hi"\x1b[2J')
    other = store(paths.home / "sessions" / "other", scratch, "mend the roof")
    for age, session in enumerate([other, linked, old]):
        os.utime(session.path, (1000 - age, 1000 - age))

    assert [(item["id"], item["name"]) for item in data(pi, "list")] == [(linked.id, ""), (old.id, "Mending")]
    assert [item["path"] for item in data(pi, "list", "--all")] == [str(item.path) for item in (other, linked, old)]
    assert pi("sessions", "list").stdout.split("\n")[0].endswith('say "hi"')
    searches = {"mend": [other, old], "CAFÉ elsewhere": [old], '"hi"': [linked], "mend hi": [], "parent": []}
    for words, found in searches.items():
        assert [item["id"] for item in data(pi, "search", words)] == [session.id for session in found]


def test_listing_loads_no_session_and_notices_changes(paths, project, monkeypatch):
    session = store(project_folder(paths), project, "hello")
    assert catalog.list_sessions(paths)[0].name == ""
    with closing(Session.open(session.path)) as opened:
        opened.append(Name("Named"))
    monkeypatch.delattr(Session, "read")
    assert [(item.name, item.prompt) for item in catalog.list_sessions(paths)] == [("Named", "hello")]
    monkeypatch.delattr(catalog, "summarise")
    assert len(catalog.list_sessions(paths)) == 1


def test_listing_imports_nothing_heavy(pi):
    log = pi("sessions", "list", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.split("\n")}
    assert "click" in modules and not modules & {"asyncio", "pydantic", "rich", "anthropic", "openai", "markdown_it"}


@pytest.fixture
def edited(pi, server, paths):
    """A session of two prompts, which wrote red and then blue to a file."""
    for flags, colour in (([], "red"), (["-c"], "blue")):
        server.script(call("write", path="a", content=colour), f"It is {colour}.")
        assert pi(*flags, "-p", f"Make it {colour}").returncode == 0
    session = latest_session(paths).stem
    return session, {row["text"]: row["id"] for row in data(pi, "tree", session)}


def test_branch_moves_the_position_and_the_files(pi, server, project, scratch, edited):
    session, ids = edited
    (project / "mine").write_text("my edit")
    refused = pi("sessions", "branch", session, ids["Make it blue"], "--restore-files")
    assert (
        refused.returncode == 1
        and "revert a\nkeep   mine (changed by someone else)" in refused.stdout
        and "--yes" in refused.stderr
    )
    assert [row["text"] for row in data(pi, "tree", session) if row["head"]] == ["It is blue."]

    assert pi("sessions", "branch", session, ids["Make it blue"], "--restore-files", "--yes").returncode == 0
    assert {file.name: file.read_text() for file in project.iterdir()} == {"a": "red", "mine": "my edit"}
    server.script("It is green.")
    pi("-c", "-p", "Make it green")
    assert "red" in server.user_text() and "blue" not in server.user_text()
    assert "  ├─ › Make it blue\n" in (tree := pi("sessions", "tree", session).stdout)
    assert "  › Make it green\n> " in tree and "It is red.  (± a · write)" in tree and "Wrote" not in tree
    assert "blue" not in (shown := pi("sessions", "show", session).stdout) and "It is green." in shown

    (scratch / "elsewhere").mkdir()
    pi("sessions", "branch", session, ids["It is blue."], "--restore-files", "--yes", cwd=scratch / "elsewhere")
    assert [(project / name).read_text() for name in ("a", "mine")] == ["blue", "my edit"]
    assert not list((scratch / "elsewhere").iterdir())
    pi("sessions", "branch", session, ids["Make it red"], "--restore-files", "--everything", "--yes")
    assert not list(project.iterdir())


@pytest.mark.parametrize("ending", ["Done.", HttpError(400)])
def test_the_end_of_a_run_has_its_own_files_however_it_ends(pi, server, project, ending):
    server.script(call("bash", command="echo good >app.py"), ending, "Only talk.")
    pi("-p", "--name", "the/work", "Go")
    ends = [data(pi, "tree", "the/work")[-1]["id"]]
    pi("-c", "-p", "Talk")
    ends.append(data(pi, "tree", "the/work")[-1]["id"])
    for end in reversed(ends):
        (project / "app.py").write_text("broken")
        said = pi("sessions", "branch", "the/work", end, "--restore-files", "--everything", "--yes").stdout
        assert (project / "app.py").read_text() == "good\n" and str(project) in said
    pi(*said.split("`")[1].split()[1:], "--yes")
    assert (project / "app.py").read_text() == "broken"


def test_before_the_first_prompt_is_the_start(pi, edited):
    pi("sessions", "branch", edited[0], edited[1]["Make it red"])
    assert [row["role"] for row in data(pi, "tree", edited[0]) if row["head"]] == ["start"]


@pytest.mark.parametrize("name", ["a.md", "a.html"])
def test_an_export_replaces_only_an_export_unless_told(pi, paths, project, name):
    export = ["sessions", "export", store(project_folder(paths), project, "hello").id, "-o", name]
    (project / name).write_text("# Mine")
    (project / name).chmod(0o644)
    assert "--yes" in pi(*export).stderr and (project / name).read_text() == "# Mine"
    assert (pi(*export, "--yes").returncode, pi(*export).returncode) == (0, 0)
    assert "hello" in (project / name).read_text() and (project / name).stat().st_mode & 0o777 == 0o644


def test_copies_go_to_the_session_dir_and_get_names_of_their_own(pi, paths, project):
    (paths.home / "config.toml").write_text('session_dir = "kept"')
    session = store(project_folder(paths), project, "hello", Name("one"))
    ids = {pi("sessions", *words).stdout.strip() for words in (("fork", "one"), ("import", session.path))}
    assert {file.stem for file in (project / "kept").iterdir()} == ids
    assert {item["name"] for item in data(pi, "list")} == {"one", "one (fork)", "one (fork 2)"}
    twin = store(project_folder(paths), project, "the twin", Name("one"))
    refusal = pi("sessions", "show", "one").stderr
    assert all(text in refusal for text in ("matches 2 sessions", session.id, twin.id, "the twin"))


def test_the_terminal_continues_a_conversation_and_not_a_one_off(pi, server, paths, project):
    server.default = "Yes."
    pi("-p", "Quick?")
    one_off = latest_session(paths, for_terminal=True)  # as there is no other
    talk = store(project_folder(paths), project, "A long talk")
    os.utime(talk.path, (1000, 1000))
    assert (latest_session(paths), latest_session(paths, for_terminal=True)) == (one_off, talk.path)
    pi("-c", "-p", "And more?")
    assert latest_session(paths, for_terminal=True) == one_off


def test_at_a_terminal_a_restore_asks(pi, project, edited):
    arguments = ["sessions", "branch", edited[0], edited[1]["Make it blue"], "--restore-files"]
    for keys, code, colour in (("\x03", 128 + signal.SIGINT, "blue"), ("d\nn\n", 1, "blue"), ("c\ny\n", 0, "red")):
        with pexpect.spawn(str(pi.executable), arguments, cwd=project, env=pi.env, timeout=60) as child:
            child.expect_exact("[y/N]")
            child.send(keys)
            child.expect(pexpect.EOF)
        assert (child.exitstatus, (project / "a").read_text()) == (code, colour)


def test_bad_references_are_explained(pi, paths, project):
    session = store(project_folder(paths), project, "hello")
    causes = {
        ("show", "zz"): "No session has the id",
        ("show", "~nouser/x"): "No such file",
        ("branch", session.id, "zz"): "No entry matches",
        ("branch", session.id, session.head, "--restore-files", "--yes"): "no checkpoint",
        ("export", session.id, "--output", "a.pdf"): ".html or .md",
        ("tree", "missing.jsonl"): "No such file",
    }
    for arguments, cause in causes.items():
        done = pi("sessions", *arguments)
        assert done.returncode == 1 and cause in done.stderr
    assert Session.read(session.path).head == session.head


def test_delete_takes_sub_agents_and_leaves_forks(pi, paths, project):
    folder = project_folder(paths)
    doomed, spared = store(folder, project, "hunter2"), store(folder, project, "other")
    helper = store(folder / SUBAGENTS, project, "hunter2", origin=doomed.id)
    store(folder / SUBAGENTS, project, "hunter2", origin=helper.id)
    kept = [
        spared,
        store(folder / SUBAGENTS, project, "x", origin=spared.id),
        store(folder, project, "x", origin=doomed.id),
    ]
    assert len(data(pi, "list")) == 3
    assert pi("sessions", "delete", doomed.id).returncode == 0
    assert set(folder.rglob("*.jsonl")) == {session.path for session in kept}
    assert not any(b"hunter2" in file.read_bytes() for file in paths.home.rglob("*") if file.is_file())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


@pytest.mark.parametrize("suffix", ["html", "md"])
def test_in_an_export_every_text_stays_text(pi, paths, project, suffix):
    markup = '"><script>x</script></pre><b onclick=x>\x1b[2J ![i](http://127.0.0.1:0/i) [l](javascript:x)\n\n```'
    reply = [Thinking(markup), Text(markup), Text("**Bold**"), ToolCall("1", markup, {markup: markup})]
    lines = [
        User([Text(markup), Image(markup, markup)], id=markup),
        Assistant(reply, model=markup, stop_detail=markup),
        ToolResult("1", markup, [Text(markup)], diff=f"-old\n+{markup}"),
        *(Note(markup), Compaction(markup), Label(markup, markup), Name(markup), "```\nunclosed"),
        *(Move(markup), "the current branch"),
    ]
    session = store(project_folder(paths), project, *lines)
    assert pi("sessions", "export", session.id, "--output", f"out.{suffix}").returncode == 0
    text = (project / f"out.{suffix}").read_text()
    page = Page(text if suffix == "html" else MarkdownIt().render(text))
    names = [name for name, _ in page.tags]
    assert "strong" in names and not {"script", "b", "link"} & set(names) and "\x1b" not in text
    for _, attributes in page.tags:
        assert "onclick" not in attributes and attributes.get("src", "data:").startswith("data:")
        assert attributes.get("href", "#").startswith(("#", "http:"))
    assert page.text.count("<script>x</script>") >= 10 and "Another branch" in page.text
    assert suffix == "md" or ("details" in names and ("span", {"class": "removed"}) in page.tags)


def test_the_example_is_branched_labelled_and_can_be_continued(pi, server, pytestconfig):
    example = pytestconfig.rootpath / "sessions" / "example.jsonl"
    assert "scripted" in Session.read(example).name
    assert pi("sessions", "tree", example).stdout in (pytestconfig.rootpath / "docs" / "branches.md").read_text()
    server.script("Carried on.")
    assert pi("--session", pi("sessions", "import", example).stdout.strip(), "-p", "Go on").returncode == 0
