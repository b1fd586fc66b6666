"""The Matrix skill against Synapse, and the docs' IRC skill against ngIRCd. The model is scripted."""

from pathlib import Path

import pytest

from tests.frontends.serve.channels.conftest import code_in, until
from tests.support import call
from tests.support.chat_services import NGIRCD, SYNAPSE_PYTHON, IrcUser, MatrixUser, ngircd, synapse
from tests.support.skills import examples_in, put

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[4] / "docs"


@pytest.mark.skipif(not SYNAPSE_PYTHON.exists(), reason="Synapse is not installed: run `make test-slow`.")
def test_matrix(serving, server, pi, scratch, project):
    with synapse(scratch) as address:
        bot, ada, eve = (MatrixUser(address, name) for name in ("bot", "ada", "eve"))
        serving.add_skill("matrix")
        serving.env = {"MATRIX_HOMESERVER": address, "MATRIX_ACCESS_TOKEN": bot.token}
        serving.start()

        encryption = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
        secret = ada.create_room(bot, initial_state=[encryption])
        ada.send(secret, type="m.room.encrypted", algorithm="m.megolm.v1.aes-sha2", ciphertext="opaque", session_id="1")
        assert "This room is encrypted" in ada.read(secret, bot)["body"]

        room = ada.create_room(bot, is_direct=True)
        ada.send(room, "Hello")
        assert pi("pair", code_in(ada.read(room, bot)["body"])).returncode == 0
        assert "You are paired" in ada.read(room, bot)["body"]

        paragraphs = ['"\\' * 4_000, "@room <b>*plain*</b> " + "é" * 4_000]
        (project / "out.bin").write_bytes(bytes(range(256)))
        server.script(
            [call("bash", command="cat ~/.pi-agent/cache/pasted/*/in.txt"), call("send_file", path="out.bin")]
        )
        server.script("\n\n".join(paragraphs))
        ada.send(room, msgtype="m.file", body="in.txt", url=ada.upload(b"From Ada"))
        assert ada.download(ada.read(room, bot)["url"]) == bytes(range(256))
        for paragraph in paragraphs:
            assert ada.read(room, bot) == {"msgtype": "m.text", "body": paragraph, "m.mentions": {}}
        assert server.results()[0].text == "From Ada"

        group = ada.create_room(eve)
        eve.call("POST", f"join/{group}", {})
        ada.send(group, "Said before the invitation")
        ada.call("POST", f"rooms/{group}/invite", {"user_id": bot.id})
        server.script("For the group.")
        eve.send(group, "Said by a stranger")
        ada.send(group, "Said by Ada")
        assert ada.read(group, bot)["body"] == "For the group."
        assert server.user_text().endswith("@ada:pi.test: Said by Ada") and server.user_text().count("Said") == 1

        serving.kill()
        missed = [f"Missed {number}." for number in range(55)]  # more than one sync holds
        for text in missed:
            ada.send(room, text)
        server.default = "Caught up."
        serving.start()
        until(lambda: missed[-1] in server.user_text())
        assert [line for line in server.user_text().split("\n") if line.startswith("Missed")] == missed
        assert ada.read(room, bot)["body"] == "Caught up."
        serving.stop()


@pytest.mark.skipif(not NGIRCD, reason="ngIRCd is not installed.")
def test_the_irc_channel_in_the_docs(serving, server, pi, scratch, paths):
    password = "irc-password-for-loopback"
    put(paths.home, {"skills/irc.py": examples_in(DOCS / "channels.md")["skills/irc.py"]})
    with ngircd(scratch, password) as port:
        serving.env = {"IRC_SERVER": f"127.0.0.1:{port}", "IRC_BOT_TOKEN": password}
        serving.start()
        ada = IrcUser(port, password, "ada")
        until(lambda: ada.is_online("pi"))
        ada.send("PRIVMSG pi :Hello")
        assert pi("pair", code_in(ada.next_with("pi-agent pair"))).returncode == 0
        assert "You are paired" in ada.next_with("PRIVMSG")

        server.script("One line\r\nQUIT :no command\n" + "é" * 600)
        ada.send("PRIVMSG pi :Grüß dich")
        assert [ada.next_with("PRIVMSG") for _ in range(2)] == ["One line", "QUIT :no command"]
        rest = ""
        while len(rest) < 600:
            rest += ada.next_with("PRIVMSG")
        assert rest == "é" * 600 and server.user_text().endswith("Grüß dich")
        ada.send("PRIVMSG pi :!new")
        assert ada.next_with("PRIVMSG") == "This is a new session."
        serving.stop()
        ada.socket.close()
