import time

import pytest

from pi_agent import AgentError
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.pairing import CODE_SECONDS, MAX_WAITING, Pairing
from pi_agent.frontends.serve.database import Database

ADA = Address("telegram", "7")


@pytest.fixture
def pairing(paths):
    with Database(paths) as database:
        yield Pairing(database)


def test_a_code_is_repeated_seldom_and_expires(pairing, monkeypatch):
    start = time.time()
    code = pairing.code_to_tell(ADA, "Ada", "7")
    assert pairing.code_to_tell(ADA, "Ada", "7") is None
    monkeypatch.setattr(time, "time", lambda: start + 100)
    assert pairing.code_to_tell(ADA, "Ada", "7") == code
    monkeypatch.setattr(time, "time", lambda: start + CODE_SECONDS + 50)
    with pytest.raises(AgentError, match="lasts an hour"):
        pairing.approve(code, as_owner=False)
    assert not pairing.waiting() and not pairing.is_paired(ADA)
    assert pairing.code_to_tell(ADA, "Ada", "7") not in (None, code)


def test_a_flood_of_strangers_is_capped_and_pushes_out_no_code(pairing):
    codes = [pairing.code_to_tell(Address("telegram", str(id)), "", str(id)) for id in range(MAX_WAITING + 5)]
    assert sum(map(bool, codes)) == MAX_WAITING
    assert pairing.approve(codes[0], as_owner=False)["sender"] == "0"


def test_only_the_first_sender_owns_it_and_an_id_counts_on_one_channel(pairing):
    namesake = Address("irc", "7")
    pairing.approve(pairing.code_to_tell(ADA, "", "7"), as_owner=False)
    assert not pairing.is_paired(namesake)
    pairing.approve(pairing.code_to_tell(namesake, "", "7"), as_owner=False)
    assert pairing.owners_chats() == [ADA]
    with pytest.raises(AgentError, match="Say which one"):
        pairing.remove("7")
    assert pairing.remove("irc:7") == namesake
