"""Changing the user's settings: in process, and through `pi-agent config`."""

import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from pi_agent.config.editing import SettingsFile, value_from
from pi_agent.config.key_bindings import bindings_from
from pi_agent.config.settings import load_settings
from pi_agent.core.errors import AgentError

COMMENTED = """\
# Mine
model = "claude-opus-5-5"  # the big one

# At home
[endpoints.box]
base_url = "http://127.0.0.1:1/v1" # upstairs

# Unattended
[serve]
max_daily_cost = 2
"""


@pytest.fixture
def file(paths):
    return SettingsFile(paths)


def type_in(file, key, *words):
    file.set(key, value_from(key, words))


def test_comments_stay_beside_what_they_describe(file):
    file.path.write_text(COMMENTED)
    type_in(file, "model", "claude-sonnet-5-5")
    type_in(file, "effort", "HIGH")
    type_in(file, "endpoints.shed.base_url", "http://127.0.0.1:2")
    expected = COMMENTED.replace('opus-5-5"  # the big one\n', 'sonnet-5-5"  # the big one\neffort = "high"\n')
    expected = expected.replace("# Unattended", '[endpoints.shed]\nbase_url = "http://127.0.0.1:2"\n\n# Unattended')
    assert file.path.read_text() == expected


@pytest.mark.parametrize(
    ("key", "words", "value"),
    [
        ("model", ["4.5"], "4.5"),
        ("max_turns", ["30"], 30),
        ("max_cost", ["2.5"], 2.5),
        ("network", ["False"], False),
        ("notify", ["off"], "off"),
        ("notify", ["false"], False),
        ("pass_env", ["A"], ("A",)),
        ("writable", ["~/my notes", "/tmp"], ("~/my notes", "/tmp")),
        ("writable", ['["a", "b"]'], ("a", "b")),
        ("serve.heartbeat", ["30m"], "30m"),
        ('keys."/diff"', ["f2"], "f2"),
        ("keys.quit", ["[]"], ()),
        ("keys.quit", ["f2", "ctrl-x ctrl-q"], ("f2", "ctrl-x ctrl-q")),
    ],
)
def test_a_typed_value_gets_the_type_of_its_setting(file, key, words, value):
    type_in(file, key, *words)
    assert file.get(key) == value
    assert file.unset(key) and not file.unset(key)


@pytest.mark.parametrize(
    "text",
    [
        "endpoints = {box = {context = 5}}",
        "endpoints.box.context = 5",
        "[endpoints.box]\ncontext = 5\n[serve]\n[endpoints.other]\n",
    ],
)
def test_every_way_to_write_a_table_can_be_edited(file, paths, text):
    file.path.write_text(text)
    type_in(file, "endpoints.box.max_output", "3")
    type_in(file, "endpoints.new", "{input_price = 1, output_price = 2}")
    type_in(file, "max_turns", "7")
    settings = load_settings(paths)
    box = settings.endpoints["box"]
    assert (box.context, box.max_output, settings.endpoints["new"].output_price, settings.max_turns) == (5, 3, 2, 7)


@pytest.mark.parametrize(
    ("key", "word", "message"),
    [
        ("modle", "x", "Did you mean 'model'?"),
        ("given", "x", "There is no setting"),
        ("model.name", "x", "There is no setting"),
        ("model", " ", "cannot be empty"),
        ("effort", "hgih", "Did you mean 'high'?"),
        ("max_turns", "1.5", "takes a whole number"),
        ("max_cost", "nan", "must be above zero"),
        ("notify_after", "-1", "cannot be negative"),
        ("serve", "5", "Nothing was changed"),
        ("writable", "[a", "takes TOML"),
        ("endpoints.box.input_price", "1", "give both"),
        ("keys.send", "ctrl-r", "clashes"),
    ],
)
def test_a_bad_change_is_refused_and_nothing_is_written(file, key, word, message):
    file.path.write_text(COMMENTED)
    with pytest.raises(AgentError) as error:
        type_in(file, key, word)
    assert message in str(error.value)
    assert file.path.read_text() == COMMENTED


@pytest.mark.parametrize(("text", "message"), [("model = ", "not valid TOML"), ("version = 2", "format version 2")])
def test_a_file_that_cannot_be_read_is_left_alone(file, text, message):
    file.path.write_text(text)
    with pytest.raises(AgentError, match=message):
        file.set("effort", "low")
    assert file.path.read_text() == text


def test_a_file_with_several_faults_can_be_mended(file):
    file.path.write_text('modle = 1\nefort = 2\nnotify = "loud"\n')
    assert file.unset("modle") and file.unset("efort")
    with pytest.raises(AgentError, match="notify: Input should be 'both'"):
        file.values()
    file.set("notify", "bell")
    assert file.path.read_text() == 'notify = "bell"\n'


def test_a_linked_file_keeps_its_link_its_mode_and_its_line_ends(file, scratch):
    dotfile = scratch / "dotfile.toml"
    dotfile.write_bytes(b"# Mine\r\nmax_turns = 5\r\n")
    dotfile.chmod(0o640)
    file.path.symlink_to(dotfile)
    file.set("effort", "low")
    assert dotfile.read_bytes() == b'# Mine\r\nmax_turns = 5\r\neffort = "low"\r\n'
    assert file.path.is_symlink() and dotfile.stat().st_mode & 0o777 == 0o640
    dotfile.chmod(0o440)
    with pytest.raises(AgentError, match="read-only"):
        file.set("effort", "high")


def test_changes_made_at_once_are_all_kept(file):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: file.set(f"endpoints.e{number}.context", number), range(1, 9)))
    assert len(tomllib.loads(file.path.read_text())["endpoints"]) == 8


def test_the_command_changes_what_the_next_run_sends(pi, server, project):
    assert pi("config", "get", "effort").returncode == 1
    refused = pi("config", "set", "model", "antropic/x")
    assert refused.returncode == 1 and "Did you mean 'anthropic'?" in refused.stderr
    saved = pi("config", "set", "model", "claude-sonnet-5-5", env={"PI_AGENT_MODEL": "other"})
    assert saved.returncode == 0 and "PI_AGENT_MODEL is set, and wins" in saved.stderr
    server.script("Hello.")
    pi("-p", "Hi")
    assert server.requests[0]["model"] == "claude-sonnet-5-5"
    assert pi("config", "unset", "model").returncode == 0
    (project / "pi-agent.toml").write_text('model = "x"')
    got = pi("config", "get", "model")
    assert got.stdout == "claude-opus-5-5\n" and "pi-agent.toml also sets model" in got.stderr
    assert "serve.max_daily_cost = 5.0\n" in pi("config", "get").stdout


def test_keys_have_one_spelling():
    chosen = {"quit": ["Ctrl+Q", "ctrl-q", "shift+ctrl+Up", "Alt+Ctrl+K", "alt++"], "newline": "shift-enter"}
    bindings = bindings_from(chosen)
    assert bindings["quit"] == ["ctrl-q", "ctrl-shift-up", "alt-ctrl-k", "alt-+"]
    assert bindings["newline"] == ["ctrl-j"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('sned = "f2"', "no action 'sned'. Did you mean 'send'?"),
        ('quit = "ctrl-enter"', "not a key that terminals report"),
        ('quit = ""', "not a key"),
        ("quit = 5", "keys.quit: Input should be a valid string"),
        ('quit = "q"', "needed for typing"),
        ('quit = "ctrl-c"', "cannot be rebound"),
        ('quit = "esc"', "only be the key of interrupt"),
        ('quit = "ctrl-m"', "enter for send clashes with enter for quit"),
        ('"/diff" = "ctrl-x"', "ctrl-x for /diff clashes with ctrl-x ctrl-e for external_editor"),
        ("send = []", "needs a key"),
    ],
)
def test_a_bad_key_is_named_with_its_file(file, paths, line, message):
    file.path.write_text(f"[keys]\n{line}\n")
    with pytest.raises(AgentError) as error:
        load_settings(paths)
    assert str(error.value).startswith(str(file.path)) and message in str(error.value)


@pytest.mark.parametrize("text", ['[keys]\n"/permissions full" = "ctrl-a"', 'notify = "off"', 'editing_mode = "vi"'])
def test_a_project_cannot_change_the_users_terminal(paths, text):
    with pytest.raises(AgentError, match="a project cannot set"):
        load_settings(paths, text)
