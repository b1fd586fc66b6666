import re

from hypothesis import given
from hypothesis import strategies as st

from pi_agent.frontends.serve.channels.splitting import split


def test_it_cuts_between_paragraphs_and_keeps_a_code_block_whole():
    code = "```python\none = 1\n\ntwo = 2\n```"
    text = f"{'a' * 70}\n\n{'b' * 20}\n{code}\n{'c' * 90}"
    assert split(text, 100) == [f"{'a' * 70}\n\n{'b' * 20}", code, "c" * 90]


def test_a_code_block_that_is_too_long_is_fenced_in_each_part():
    lines = [f"    line {number} ```" for number in range(40)]
    parts = split("\n".join(["````py", *lines, "````"]), 100)
    assert all(part.startswith("````py\n") and part.endswith("\n````") for part in parts)
    assert [line for part in parts for line in part.split("\n")[1:-1]] == lines


def test_a_long_line_is_cut_between_words():
    assert split("word " * 30, 100) == ["word " * 20, "word " * 10]


@given(st.lists(st.sampled_from(["\n", "\n\n", " ", "```", "~~~", "word", "😀", "é" * 70, "x" * 150])).map("".join))
def test_every_part_fits_and_no_text_is_lost(text):
    parts = split(text, 100)
    assert all(part.strip() and len(part.encode()) <= 100 for part in parts)
    sent = iter("".join(parts))
    assert all(character in sent for character in re.sub(r"[\s`~]", "", text))  # in order
    if "```" not in text and "~~~" not in text:
        assert "".join("".join(parts).split()) == "".join(text.split())
