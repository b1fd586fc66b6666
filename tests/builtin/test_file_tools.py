import asyncio
import base64
import io
import json
import os
import re
import resource
import unicodedata
from contextlib import contextmanager

import msgspec
import PIL.Image
import pytest

from pi_agent.core.errors import AgentError
from pi_agent.core.images import fit_image
from pi_agent.core.text import MAX_BYTES
from pi_agent.engine.output import cap
from tests.support.skips import root_only
from tests.support.toolbox import toolbox_fixture  # noqa: F401


@pytest.fixture
def box(toolbox):
    return toolbox()


@pytest.fixture
def file(project):
    return project / "file.txt"


def picture(size, kind="PNG", mode="RGB", noise=False):
    image = PIL.Image.frombytes(mode, size, os.urandom(size[0] * size[1] * len(mode))) if noise else None
    (image or PIL.Image.new(mode, size)).save(data := io.BytesIO(), kind, compress_level=0)
    return data.getvalue()


def decoded(image):
    return PIL.Image.open(io.BytesIO(base64.b64decode(image.data)))


def test_the_specs_are_small(box):
    assert list(box.functions) == ["read", "write", "edit", "bash", "job"]
    assert len(msgspec.json.encode([function.spec for function in box.functions.values()])) < 2_800


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "a\nx\nb", b"\xef\xbb\xbfa\r\nx\r\nb\r\n"),
        (b"a\r\nb\nc\rd\n", "b", "B", b"a\r\nB\nc\rd\n"),
        (b"a\r\nb\nc\rd\n", "b", "1\n2", b"a\r\n1\n2\nc\rd\n"),
        (b"a\r\nb\r\nc", "\nb", "", b"a\r\nc"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\r\nb\r\nc\r\n", "a\r\nb", "x\ny", b"x\r\ny\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "c", b"c\n"),
        (b"one\ncaf\xe9\n", "one", "two", b"two\ncaf\xe9\n"),
        ("a\u2028b\x0cc\n".encode(), "b", r"\1 $&", "a\u2028\\1 $&\x0cc\n".encode()),
        (b"a", "a", "\ud83d", "\ufffd".encode()),
    ],
)
def test_edit_changes_only_the_match(box, file, before, old, new, after):
    file.write_bytes(before)
    assert not box.edit(file, old, new).failed
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("line", "old", "difference"),
    [
        ("say(“hi”)".encode(), 'say("hi")', "quotes"),
        (b"\treturn 1", "    return 1", "tabs"),
        (b"return 1  ", "return 1\nend", "trailing spaces"),
        (unicodedata.normalize("NFD", "café").encode(), "café", "accents"),
        (b"caf\xe9", "caf\ufffd", "not UTF-8"),
        (b"total = price * count", "total = price * amount", "these lines"),
    ],
)
def test_a_miss_shows_the_nearest_region_and_what_differs(box, file, line, old, difference):
    file.write_bytes(before := b"start\nmiddle\n" + line + b"\nend\n")
    result = box.edit(file, old, "x")
    assert result.failed and "at line 3" in result.text and difference in result.text
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("old", "complaint"),
    [("aa", "more than once"), ("", "is empty"), ("zzz", "Nothing in the file"), ("one", "an earlier edit")],
)
def test_edits_apply_all_or_none(box, file, old, complaint):
    file.write_text("one\naaa\n")
    edits = [{"old_text": "one", "new_text": "1"}, {"old_text": old, "new_text": "x"}]
    result = box("edit", path="file.txt", edits=edits)
    assert result.failed and "Edit 2 of 2" in result.text and complaint in result.text
    assert file.read_text() == "one\naaa\n"


@pytest.mark.parametrize(("lines", "ending"), [(2, "searched:\nport = 8000\nport = 8000\n"), (200, "file again.")])
def test_an_edit_that_is_like_nothing_shows_a_short_file_whole(box, file, lines, ending):
    file.write_text("port = 8000\n" * lines)
    result = box("edit", path="file.txt", edits=[{"old_text": "8080", "new_text": "9090"}])
    assert result.failed and result.text.rstrip().endswith(ending.rstrip())


def test_edits_apply_in_order_and_the_diff_has_true_line_numbers(box, file):
    file.write_text("".join(f"line {number}.\n" for number in range(1, 5001)))
    pairs = [("line 10.", "ten"), ("ten", "TEN"), ("line 4000.", "far")]
    result = box("edit", path="file.txt", edits=[{"old_text": old, "new_text": new} for old, new in pairs])
    assert file.read_text().split("\n")[9] == "TEN"
    assert re.findall("@@.*", result.diff) == ["@@ -7,7 +7,7 @@"] * 2 + ["@@ -3997,7 +3997,7 @@"]


def test_edits_made_at_once_both_apply(box, file):
    async def both():
        edits = ([{"old_text": old, "new_text": old.upper()}] for old in "ab")
        await asyncio.gather(*(box.call("edit", path="file.txt", edits=edit) for edit in edits))

    file.write_text("a b")
    box.run(both())
    assert file.read_text() == "A B"


@pytest.mark.parametrize("shape", [json.dumps, lambda edits: edits[0], lambda edits: json.dumps(edits[0])])
def test_edits_in_another_shape_are_accepted(box, file, shape):
    file.write_text("a")
    assert not box("edit", path="file.txt", edits=shape([{"old_text": "a", "new_text": "b"}])).failed
    assert box("read", path="file.txt", offset=None, limit=None).text == "b"
    assert "Call it with" in box("edit", path="file.txt", edits="b").text


@pytest.mark.parametrize("mode", [0o755, 0o600, 0o2750, 0o444])
def test_a_link_and_a_mode_survive(box, project, file, mode):
    file.write_text("old")
    file.chmod(mode)
    (project / "link").symlink_to("file.txt")
    assert not box.edit("link", "old", "new").failed
    assert (project / "link").is_symlink() and file.read_text() == "new"
    assert file.stat().st_mode & 0o7777 == mode
    assert sorted(os.listdir(project)) == ["file.txt", "link"]


@pytest.mark.parametrize("content", ["s", "something longer"])
def test_a_hard_link_survives(box, project, file, content):
    file.write_text("old")
    os.link(file, project / "twin")
    box("write", path="file.txt", content=content)
    assert (project / "twin").read_text() == content


@root_only
def test_the_owner_survives(box, file):
    file.write_text("old")
    os.chown(file, 1234, 5678)
    box.edit(file, "old", "new")
    assert (file.read_text(), file.stat().st_uid, file.stat().st_gid) == ("new", 1234, 5678)


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("linked", [False, True])
def test_the_old_content_survives_a_write_that_runs_out_of_room(box, project, scratch, file, linked):
    file.write_text("precious")
    if linked:
        os.link(file, scratch / "twin")
    with room_for(1000):
        result = box("write", path="file.txt", content="x" * 50_000)
    assert result.failed and "too large" in result.text
    assert file.read_text() == "precious" and os.listdir(project) == ["file.txt"]


def test_write_makes_folders(box, project):
    assert box("write", path="a/b/c.txt", content="1\r\n").text == "Wrote 3 bytes to a/b/c.txt."
    assert (project / "a/b/c.txt").read_bytes() == b"1\r\n"


@pytest.mark.parametrize("name", ["a b.txt", "~", "~/x", "~root", "@x", "[a]*?'\"$x", "-n", "cafe\u0301", " x "])
def test_the_literal_path_wins(box, project, home, name):
    (home / "x").write_text("home")
    (project / name).parent.mkdir(exist_ok=True)
    (project / name).write_text("literal")
    assert box("read", path=name).text == "literal"


def test_other_spellings_are_tried_next(box, project, home):
    (home / "x").write_text("home")
    (project / "cafe\u0301").write_text("decomposed")
    (project / "shot 1\u202fPM.txt").touch()
    assert box("read", path="~/x").text == "home"
    assert box("read", path="caf\xe9").text == "decomposed"
    assert r"Did you mean 'shot 1\u202fPM.txt'?" in box("read", path="shot 1 PM.txt").text


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("fifo", "not a file"),
        ("/dev/zero", "not a file"),
        (".", "is a folder"),
        ("loop", "symbolic links"),
        ("", "not a path"),
        ("a\0b", "not a path"),
        ("\ud800", "not a path"),
        ("x" * 300, "too long"),
    ],
)
def test_what_is_not_a_file_is_an_error_for_every_tool(box, project, path, complaint):
    os.mkfifo(project / "fifo")
    (project / "loop").symlink_to("loop")
    for result in (box("read", path=path), box("write", path=path, content=""), box.edit(path, "a", "b")):
        assert result.failed and complaint in result.text


@pytest.mark.parametrize(
    "content",
    [b"".join(b"%d\n" % n for n in range(4001)), b"short\n" + (b"w" * 999 + b"\n") * 200 + b"end", b"\xe9a\n" * 3000],
    ids=["many lines", "wide lines", "invalid bytes"],
)
def test_following_the_hints_reads_every_line_once(box, file, content):
    file.write_bytes(content)
    pages, offset = [], 1
    while offset:
        page, _, hint = box("read", path="file.txt", offset=offset).text.partition("\n[Lines")
        assert 0 < len(page.encode()) <= MAX_BYTES
        pages.append(page)
        offset = int(re.search(r"offset=(\d+)", hint)[1]) if hint else 0
    assert len(pages) > 1 and "".join(pages) == content.decode(errors="replace")


def test_a_huge_line_shows_its_start_and_how_to_get_past_it(box, file):
    file.write_text("first\n" + "é" * 2_000_000 + "\nlast\n")
    text = box("read", path="file.txt", offset=2).text
    assert text.startswith("é" * 25_000) and "tail -c +50007" in text and "offset=3" in text
    assert box("read", path="file.txt", offset=3).text == "last\n"


def test_a_huge_file_is_read_but_not_edited(box, file):
    file.write_text("line\n" * 1000)
    os.truncate(file, 20_000_000_000)
    assert box("read", path="file.txt", limit=2).text == "line\nline\n\n[Lines 1-2. Continue with offset=3.]"
    assert "limit of 10 MB" in box.edit(file, "line", "x").text


@pytest.mark.parametrize(
    ("content", "arguments", "expected"),
    [
        (b"", {}, "[The file is empty.]"),
        (b"\xef\xbb\xbfa\r\nb\r\n", {}, "a\nb\n"),
        (b"a\nb\n", {"limit": 2}, "a\nb\n"),
        (b"a\nb\n", {"offset": 3}, "offset 3 is past the end: the file has 2 lines."),
        (b"a\nb", {"offset": 9}, "offset 9 is past the end: the file has 2 lines."),
        (b"GIF89a is a format", {}, "GIF89a is a format"),
    ],
)
def test_read_at_the_edges(box, file, content, arguments, expected):
    file.write_bytes(content)
    assert box("read", path="file.txt", **arguments).text == expected


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(b"\x7fELF\0\0", "binary"), ("text".encode("utf-16"), "UTF-16"), (picture((99, 99))[:500], "cannot be decoded")],
    ids=["binary", "utf-16", "cut png"],
)
def test_what_is_neither_text_nor_a_picture_is_named(box, project, content, complaint):
    (project / "x.png").write_bytes(content)
    result = box("read", path="x.png")
    assert result.failed and complaint in result.text


def test_content_decides_what_is_a_picture(box, project):
    (project / "text.png").write_text("<html>")
    (project / "photo.txt").write_bytes(data := picture((8, 8), "JPEG"))
    assert box("read", path="text.png").text == "<html>"
    [image] = box("read", path="photo.txt").content
    assert (image.media_type, base64.b64decode(image.data)) == ("image/jpeg", data)


def test_pictures_are_made_to_fit():
    assert decoded(fit_image(picture((9000, 90)))).size == (2000, 20)
    assert decoded(fit_image(picture((5, 5), "BMP"))).format == "PNG"
    for mode in ("RGB", "RGBA"):
        image = fit_image(picture((1300, 1000), mode=mode, noise=True))
        assert len(image.data) < 5_000_000 and image.media_type == decoded(image).get_format_mimetype()
    with pytest.raises(AgentError, match="not a PNG"):
        fit_image(b"nonsense")


def test_a_capped_result_names_a_file_that_read_can_open(box, paths):
    assert cap("short\x1b", paths) == "short\x1b"
    text = cap("".join(f"{number}\n" for number in range(100_000)), paths)
    assert text.startswith("0\n1\n") and text.endswith("\n99999\n") and text.count("\n") <= 2_001
    spill = re.search(r"All of it is in (.*)\]", text)[1]
    assert box("read", path=spill, offset=50_001, limit=1).text.startswith("50000\n")


def test_a_made_up_folder_is_answered_with_the_path_that_exists(box, project, scratch):
    (project / "src").mkdir()
    for name in ("greet.py", "src/greet.py"):
        (project / name).write_text("Hello\n")
    edits = [{"old_text": "Hello", "new_text": "Welcome"}]
    assert '{"path": "src/greet.py"}' in box("edit", path=f"{scratch}/user/src/greet.py", edits=edits).text
    answer = box("read", path="project/greet.py").text
    assert '{"path": "greet.py"}' in answer and "project/" not in answer
    assert box("read", path="user/other.py").text.endswith("other.py does not exist.")
    assert (project / "src/greet.py").read_text() == "Hello\n"
