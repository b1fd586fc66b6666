"""Whatever a file holds, an edit of text that `read` showed changes those bytes and no others."""

import re

from hypothesis import HealthCheck, example, given, seed, settings
from hypothesis import strategies as st

from tests.support.toolbox import toolbox_fixture  # noqa: F401

TEXT = [b"a", b"b", b" ", b"\t", b"\n", b"\r\n", b"\rx", "é".encode(), "\u2028".encode(), "“".encode(), b"\\1"]
valid = st.lists(st.sampled_from(TEXT), max_size=12).map(b"".join)
any_bytes = st.lists(st.sampled_from([*TEXT, b"\xe9", b"\xfd", b"\xef\xbb\xbf"]), max_size=30).map(b"".join)


@seed(1)
@settings(max_examples=300, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(any_bytes, valid, valid, any_bytes, st.text("xy\né", max_size=6))
@example(b"a\r\n", b"\r\n", b"\r\n", b"b", "\n")
def test_only_the_match_changes(toolbox, project, before, left, right, after, new):
    matched = left + b"MARK" + right
    (project / "file").write_bytes(before + matched + after)
    result = toolbox().edit("file", matched.decode().replace("\r\n", "\n"), new)
    if result.failed:
        assert "é" in new and re.search(b"[\xe9\xfd]", before + after) and "not UTF-8" in result.text
        assert (project / "file").read_bytes() == before + matched + after
        return
    first_end = re.findall(rb"\r?\n", matched + after)[:1] or re.findall(rb"\r?\n", before)[-1:] or [b"\n"]
    assert (project / "file").read_bytes() == before + new.encode().replace(b"\n", first_end[0]) + after


@seed(2)
@settings(max_examples=100, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(any_bytes, valid)
def test_a_miss_changes_nothing_and_can_be_sent(toolbox, project, content, old):
    (project / "file").write_bytes(content)
    result = toolbox().edit("file", old.decode() + "MARK", "new")
    assert result.failed and b"was not found" in result.text.encode()
    assert (project / "file").read_bytes() == content
