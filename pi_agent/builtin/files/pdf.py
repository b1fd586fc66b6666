"""Shows a PDF as text, page by page."""

import io
import logging
from functools import partial

import pypdf

from pi_agent.builtin.files.pages import Page, Section, page_of_parts
from pi_agent.core.errors import AgentError

_MAX_DRAWING = 5_000_000  # bytes of one page's instructions; to parse a map or a large plot takes minutes

logging.getLogger("pypdf").addHandler(logging.NullHandler())  # else each flaw that it forgives lands on the screen


def read_pdf(data: bytes, first: int, limit: int | None) -> Page:
    try:
        document = pypdf.PdfReader(io.BytesIO(data))
        count = len(document.pages)
    except pypdf.errors.FileNotDecryptedError:
        raise AgentError("The PDF needs a password.") from None
    except Exception as error:  # the parser raises many kinds
        raise AgentError(f"The PDF is damaged: {error}") from None
    return page_of_parts(partial(_read_page, document), count, "page", first, limit)


def _read_page(document: pypdf.PdfReader, number: int) -> Section:
    try:
        text = _text_of(document.pages[number - 1])
    except Exception as error:  # the other pages may be whole
        text = f"[This page cannot be read: {error}]"
    return Section(f"[Page {number}]\n{text}")


def _text_of(page: pypdf.PageObject) -> str:
    drawing = page.get_contents()
    if drawing is not None and len(drawing.get_data()) > _MAX_DRAWING:
        return f"[This page has over {_MAX_DRAWING // 1_000_000} MB of drawing, and is not read.]"
    return page.extract_text().strip() or "[This page has no text. If it is a scan, turn it into an image to read it.]"
