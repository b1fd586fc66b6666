"""What the terminal remembers: saved defaults, `/settings`, vi keys and the user's own keys."""

import re
import string

from prompt_toolkit.key_binding import KeyBindings

from pi_agent.config.key_bindings import bindings_from
from pi_agent.frontends.terminal.keymap import toolkit_keys
from tests.support import Stall, call
from tests.support.terminal import ENTER, ESC, ctrl
from tests.support.terminal import terminal as terminal

F2, F3, F4 = "\x1bOQ", "\x1bOR", "\x1bOS"
ENDLESS = "A reply that never comes to its end, however long one waits."


def test_the_pickers_show_prices_and_save_the_default(terminal, server, paths):
    file = paths.home / "config.toml"
    file.write_text("# Mine\n")
    first = terminal(columns=80, rows=24)
    first.idle()
    first.enter("/model", "Ctrl-S")
    assert re.search(r"❯ anthropic/claude-opus-5-5 +1M window +\$[\d.]+ in +\$[\d.]+ out", first.text)
    first.enter("haiku", "The model is anthropic/claude-haiku")
    assert file.read_text() == "# Mine\n"
    first.enter("/model", "Ctrl-S")
    first.send("sonnet-5-5", ctrl("s"))
    first.expect("Saved in")
    first.enter("/effort", "Quickest")
    first.send("low", ctrl("s"))
    first.expect("The effort is low. Saved in")
    assert file.read_text() == '# Mine\nmodel = "anthropic/claude-sonnet-5-5"\neffort = "low"\n'
    server.script("Hello.")
    second = terminal("Hi")
    second.expect("Hello.")
    assert (server.requests[0]["model"], server.requests[0]["output_config"]["effort"]) == ("claude-sonnet-5-5", "low")
    second.idle()
    second.enter("/effort", "Quickest")
    second.send("auto", ctrl("s"))
    second.expect("The effort is auto. Saved in")
    assert "effort" not in file.read_text()


def test_settings_are_picked_typed_refused_and_taken_out(terminal, paths):
    file = paths.home / "config.toml"
    screen = terminal(columns=120)
    screen.idle()
    screen.enter("/settings", "Settings in", "The model that a new session starts with.")
    screen.enter("cache_ttl", "Take it out of the file")
    screen.enter("1h", "cache_ttl = 1h", "from the next start")
    screen.enter("/settings keys", "❯ keys.send")
    screen.send(ESC)
    screen.expect("Ask anything")
    screen.enter("/settings max_turns", "It is 200")
    screen.enter("30", "max_turns = 30")
    screen.enter('/settings writable "~/my notes" /tmp', "writable = [")
    screen.enter("/settings effort max", "(max)")
    screen.enter("/settings max_turns 0", "Nothing was changed. max_turns must be above zero.")
    screen.enter("/settings model nowhere/x", "There is no provider 'nowhere'")
    screen.enter("/settings efort", "Did you mean 'effort'?")
    screen.enter("/settings effort default", "effort has its default.", "(auto)")
    assert file.read_text() == 'cache_ttl = "1h"\nmax_turns = 30\nwritable = ["~/my notes", "/tmp"]\n'


def test_vi_keys(terminal, server, paths):
    def normal_mode():
        screen.send(ESC)
        screen.expect("‹")

    (paths.home / "config.toml").write_text('editing_mode = "vi"')
    server.script(Stall(ENDLESS), Stall(ENDLESS + " Again."))
    screen = terminal()
    screen.idle()
    screen.send("one two three")
    normal_mode()
    screen.send("0dw", "wcwfour")
    screen.until(lambda: screen.editor == "two four")
    normal_mode()
    screen.send(ESC + "p")  # a picker searches, though the editor is in normal mode
    screen.expect("Type to search")
    screen.enter("sonnet-5-5", "The model is anthropic/claude-sonnet-5-5", "‹ two four")
    screen.enter("", "A reply that never")
    assert "two four" in server.user_text()
    screen.send("draft")
    normal_mode()
    screen.pause(0.2)
    assert "Interrupted." not in screen.text
    screen.send(ESC)
    screen.expect("Interrupted.")
    screen.enter("", "Esc interrupts")
    screen.until(lambda: len(server.requests) == 2)
    screen.send(ESC)  # in an empty editor, one press is enough
    screen.until(lambda: screen.text.count("Interrupted.") == 2)


def test_the_users_keys_work_and_the_help_and_hints_name_them(terminal, server, paths):
    keys = 'send = "ctrl-s"\nnewline = "enter"\ninterrupt = "f2"\nshow_result = "f3"\n"/cost" = "ctrl-x ctrl-k"'
    (paths.home / "config.toml").write_text(f"[keys]\n{keys}\nchoose_model = []")
    server.script(call("bash", command="seq 1001 1050"), Stall(ENDLESS))
    screen = terminal(rows=80)
    screen.idle()
    screen.send("one", ENTER, "two", ctrl("s"))
    screen.expect("A reply that never", "(F3)", "F2 interrupts")
    assert "one\ntwo" in server.user_text(0)
    screen.send(ESC)
    screen.pause(0.2)
    screen.send(F3)
    screen.expect("  1020")
    assert "Interrupted." not in screen.text
    screen.send(F2)
    screen.expect("Interrupted.")
    screen.send(ctrl("x"), ctrl("k"))
    screen.expect("Cache reads")
    screen.send("/settings keys.toggle_thinking f4", ctrl("s"))
    screen.expect("Saved in")
    screen.send(F4)
    screen.expect("Thinking is hidden.")
    screen.send("/help", ctrl("s"))
    screen.expect("Run /cost")
    assert re.search(r"Ctrl-S +Send\.", screen.text) and re.search(r"F4 +Hide or show", screen.text)
    assert "Alt-P" not in screen.text and "Ctrl-O" not in screen.text


def test_every_key_that_the_settings_accept_can_be_bound():
    moves = ["left", "right", "home", "end", "pageup", "pagedown", "insert", "delete"]
    keys = [prefix + move for move in moves for prefix in ("", "ctrl-", "shift-", "ctrl-shift-")]
    keys += [f"f{number}" for number in range(1, 13)]
    keys += [f"ctrl-{name}" for name in (*"abefklnpqsuwy\\]^_", "space", "up", "down")]
    keys += [f"alt-{name}" for name in (*keys, *string.digits, *"ax-+/", "tab", "backspace")]
    bindings = KeyBindings()
    for key in bindings_from({"/help": keys})["/help"]:
        bindings.add(*toolkit_keys(key))(print)
    assert len(bindings.bindings) == len(keys)
