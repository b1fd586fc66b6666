"""Shows a Jupyter notebook as its cells and their outputs, with pictures as images."""

import base64
import re
from codecs import BOM_UTF8
from functools import partial
from typing import Any

import msgspec

from pi_agent.builtin.files.pages import MAX_PICTURES, Page, Section, page_of_parts
from pi_agent.core.errors import AgentError
from pi_agent.core.images import fit_image
from pi_agent.core.messages import Image
from pi_agent.core.progress import last_states
from pi_agent.core.text import clip_middle, printable

_MAX_OUTPUT = 4_000  # characters
_PICTURES = ("image/png", "image/jpeg", "image/gif")
_TEXTS = ("text/markdown", "text/plain", "text/latex", "text/html")
_ONLY_A_NAME = re.compile(r"<[\w.]+( object)?( at 0x\w+)?>")  # such as <IPython.core.display.HTML object>

Lines = str | list[str]


# The parts of the notebook format that are shown


class _Output(msgspec.Struct):
    text: Lines = ""
    traceback: list[str] = []
    data: dict[str, Any] = {}


class _Cell(msgspec.Struct):
    cell_type: str
    source: Lines = ""
    outputs: list[_Output] = []
    attachments: dict[str, dict[str, Any]] | None = None


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def read_notebook(data: bytes, first: int, limit: int | None) -> Page:
    try:
        cells = msgspec.json.decode(data.removeprefix(BOM_UTF8), type=_Notebook).cells
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise AgentError(f"The file is not a notebook of format 4: {error}. See its text with bash.") from None
    return page_of_parts(partial(_read_cell, cells), len(cells), "cell", first, limit)


def _read_cell(cells: list[_Cell], number: int) -> Section:
    """A cell's source, then its outputs and attachments."""
    cell = cells[number - 1]
    texts = [f"[Cell {number}: {cell.cell_type}]", _joined(cell.source)]
    pictures: list[Image] = []
    for output in cell.outputs:
        printed = last_states(_joined(output.text).encode()).decode()
        text = printed or "\n".join(output.traceback) or _show(output.data, pictures)
        texts += ["[Output]", clip_middle(printable(text), _MAX_OUTPUT)]
    for name, data in (cell.attachments or {}).items():
        texts += [f"[Attachment {name}]", _show(data, pictures)]
    return Section("\n".join(text.rstrip("\n") for text in texts), tuple(pictures))


def _show(data: dict[str, Any], pictures: list[Image]) -> str:
    """The most useful of the forms that a value was stored in. A picture is added to `pictures`."""
    kinds = [kind for kind in (*_PICTURES, *_TEXTS) if kind in data]
    if not kinds:
        return f"[Not shown: {', '.join(data) or 'nothing'}.]"
    kind = kinds[0]
    if kind == "text/plain" and _ONLY_A_NAME.fullmatch(_joined(data[kind])):
        kind = kinds[-1]
    if kind in _TEXTS:
        return _joined(data[kind])
    if len(pictures) >= MAX_PICTURES:
        return "[A further picture, which is not shown.]"
    try:
        pictures.append(fit_image(base64.b64decode(_joined(data[kind]))))
    except (AgentError, ValueError) as error:
        return f"[A picture was left out: {error}]"
    return "[A picture, which follows the text.]"


def _joined(lines: object) -> str:
    """A notebook stores a text either whole or as a list of its lines."""
    if isinstance(lines, list):
        return "".join(map(str, lines))
    return str(lines)
