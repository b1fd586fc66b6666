from skill import read_message

ADA = {"id": 7, "is_bot": False, "first_name": "Ada"}


def message(**fields):
    return {"message_id": 1, "chat": {"id": -5, "type": "group"}, "from": ADA, **fields}


def test_a_command_in_a_group_loses_the_bots_name():
    found = read_message(message(text="/new@my_bot now"))
    assert (found.chat, found.sender, found.group, found.text) == ("-5", "7", True, "/new now")


def test_forwarded_text_is_no_command():
    assert read_message(message(text="/undo", forward_origin={})).text == "Forwarded:\n/undo"


def test_the_largest_size_of_a_photo_is_taken():
    found = read_message(message(photo=[{"file_id": "small"}, {"file_id": "large"}], caption="Look"))
    assert (found.text, [file.id for file in found.files]) == ("Look", ["large"])


def test_what_no_person_wrote_is_left_out():
    assert read_message(message(new_chat_members=[ADA])) is None
    assert read_message(message(text="An anonymous admin", sender_chat={"id": -5})) is None
