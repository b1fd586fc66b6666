from skill import read_event, since_arrival

ME = "@bot:example.org"


def event(type="m.room.message", **content):
    return {"event_id": "$1", "sender": "@ada:example.org", "type": type, "content": content}


def membership(now, before=None):
    earlier = {"prev_content": {"membership": before}} if before else {}
    return event("m.room.member", membership=now) | {"state_key": ME, "unsigned": earlier}


def test_only_what_follows_the_invitation_counts():
    events = [event(body="old"), membership("invite"), event(body="new"), membership("join", "invite")]
    assert since_arrival(events, ME) == events[1:]


def test_a_file_keeps_its_name_and_its_caption():
    found = read_event("!r", event(msgtype="m.file", body="See this", filename="a.csv", url="mxc://example.org/1"))
    assert (found.text, found.files[0].name) == ("See this", "a.csv")


def test_edits_notices_and_malformed_events_are_left_out():
    assert read_event("!r", event(msgtype="m.text", body="* fixed", **{"m.new_content": {}})) is None
    assert read_event("!r", event(msgtype="m.notice", body="I am a bot")) is None
    assert read_event("!r", event(msgtype="m.text", body=["not text"])) is None
