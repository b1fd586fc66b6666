"""A terminal in which nothing happens costs nothing."""

import time

from tests.support.terminal import terminal as terminal


def test_an_idle_terminal_stops_drawing(terminal, server):
    server.script("The answer.")
    chat = terminal()
    chat.idle()
    chat.enter("Go", "The answer.")
    chat.idle()
    deadline = time.monotonic() + 20
    drawn = ""
    while chat.raw != drawn:
        assert time.monotonic() < deadline, "It never stopped drawing."
        drawn = chat.raw
        chat.pause(0.5)


def test_the_hint_after_ctrl_c_goes_by_itself(terminal):
    chat = terminal()
    chat.idle()
    chat.send("\x03")
    chat.until(lambda: "Ctrl-C again" in chat.raw)
    chat.until(lambda: "Ctrl-C again" not in chat.text)
