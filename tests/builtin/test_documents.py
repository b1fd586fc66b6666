"""`read` of PDFs and notebooks."""

import base64
import io
import json

import PIL.Image
import pytest

from pi_agent.core.messages import Image
from tests.support.pdfs import pdf
from tests.support.toolbox import toolbox_fixture  # noqa: F401


def plot():
    data = io.BytesIO()
    PIL.Image.new("RGB", (300, 200), "red").save(data, "PNG")
    picture = base64.encodebytes(data.getvalue()).decode()
    return {"output_type": "display_data", "data": {"image/png": picture, "text/plain": ["<Figure>"]}}


def notebook(*cells):
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1).encode()


def code(source, *outputs):
    return {"cell_type": "code", "source": source, "outputs": outputs, "execution_count": None}


@pytest.fixture
def read(toolbox, project):
    def read(name, data, **arguments):
        (project / name).write_bytes(data)
        return toolbox()("read", path=name, **arguments)

    return read


def test_a_pdf_is_text_by_page_whatever_its_name(read):
    assert read("download", pdf("One", "Two")).text == "[Page 1]\nOne\n\n[Page 2]\nTwo"
    middle = read("a.pdf", pdf("One", "Two", "Three"), offset=2, limit=1)
    assert middle.text == "[Page 2]\nTwo\n\n[Pages 2-2 of 3. Continue with offset=3.]"
    assert "has no text" in read("a.pdf", pdf("")).text
    assert read("a.pdf", pdf("Only printing is barred", password="")).text.endswith("Only printing is barred")


def test_a_long_pdf_comes_in_parts_that_miss_nothing(read):
    data = pdf(*(f"p{number} " + "x" * 20_000 for number in range(1, 6)))
    parts = [read("a.pdf", data, offset=offset).text for offset in (1, 3, 5)]
    assert [part.count("[Page ") for part in parts] == [2, 2, 1]
    assert parts[0].endswith("offset=3.]") and parts[1].endswith("offset=5.]") and "p5 " in parts[2]


def test_a_notebook_is_cells_with_pictures_as_images(read):
    printed = {"output_type": "stream", "text": ["1\n", "2\n"]}
    failed = {"output_type": "error", "traceback": ["\x1b[31mZeroDivisionError\x1b[0m"]}
    cells = {"cell_type": "markdown", "source": "# Café"}, code(["a = 1\n", "go()"], printed, plot(), failed)
    result = read("a.ipynb", b"\xef\xbb\xbf" + notebook(*cells))
    assert result.text == (
        "[Cell 1: markdown]\n# Café\n\n[Cell 2: code]\na = 1\ngo()\n[Output]\n1\n2\n"
        "[Output]\n[A picture, which follows the text.]\n[Output]\nZeroDivisionError"
    )
    assert [block.media_type for block in result.content if isinstance(block, Image)] == ["image/png"]


def test_an_output_shows_what_the_user_saw(read):
    bar = {"output_type": "stream", "text": [f"\rStep {number}" for number in range(3_000)]}
    forms = {"text/plain": ["<IPython.core.display.HTML object>"], "text/html": ["<b>42</b>"]}
    result = read("a.ipynb", notebook(code("go()", bar, {"output_type": "display_data", "data": forms})))
    assert result.text.endswith("go()\n[Output]\n[redrawn] Step 2999\n[Output]\n<b>42</b>")


def test_a_notebook_of_many_pictures_comes_in_parts(read):
    result = read("a.ipynb", notebook(*[code("plot()", plot(), plot(), plot())] * 4))
    assert len(result.content) == 1 + 6
    assert result.text.endswith("[Cells 1-2 of 4. Continue with offset=3.]")


@pytest.mark.parametrize(
    ("name", "data", "offset", "cause"),
    [
        ("a.pdf", pdf("Secret", password="word"), 1, "needs a password"),
        ("a.pdf", pdf("Cut off")[:200], 1, "is damaged"),
        ("a.pdf", pdf("One"), 9, "offset counts pages here, and the last is 1"),
        ("a.ipynb", b'{"cells": [\n<<<<<<< HEAD', 1, "not a notebook"),
        ("a.ipynb", b'{"worksheets": []}', 1, "format 4"),
    ],
    ids=["password", "cut off", "offset", "conflict", "format 3"],
)
def test_one_that_cannot_be_read_names_the_cause(read, name, data, offset, cause):
    result = read(name, data, offset=offset)
    assert result.failed and cause in result.text


def test_both_can_be_attached(pi, server, project):
    (project / "my report.pdf").write_bytes(pdf("Profit rose").replace(b"startxref\n", b"startxref\n1"))
    (project / "a.ipynb").write_bytes(notebook(code("plot()", plot())))
    server.script("Done.")
    done = pi("-p", r"Compare @my\ report.pdf (@a.ipynb)")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Profit rose" in server.user_text() and "plot()" in server.user_text()
    assert '"type": "image"' in json.dumps(server.requests[0])
