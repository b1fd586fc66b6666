"""Turns HTML into the text that a reader would see, with the address after each link."""

import re
from html.parser import HTMLParser
from urllib.parse import urljoin

HIDDEN = {"script", "style", "noscript", "template", "svg"}
BLOCKS = re.compile(r"title|h[1-6]|p|div|br|li|tr|dt|dd|pre|blockquote|section|article|header|footer")
LINK_TO_A_PAGE = re.compile(r"https?://[^[]|[^:#[]+$")


def readable_text(html: str, url: str) -> str:
    """The text of the page at `url`. Its menus are left out, unless it has nothing else."""
    return TextParser(url, HIDDEN | {"nav"}).text_of(html) or TextParser(url, HIDDEN).text_of(html)


class TextParser(HTMLParser):
    """Collects the text that is outside the `hidden` elements."""

    def __init__(self, url: str, hidden: set[str]) -> None:
        super().__init__()
        self.url = url
        self.hidden = hidden
        self.depths = dict.fromkeys([*hidden, "pre"], 0)  # how many of each are open
        self.link = ""
        self.parts: list[str] = []

    def text_of(self, html: str) -> str:
        self.feed(html + "\n")  # the newline flushes the last words, where close() is slow on unfinished markup
        return re.sub(r"\n(?: ?\n)+", "\n\n", "".join(self.parts)).strip()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.link = dict(attrs).get("href") or ""
        if tag in self.depths:
            self.depths[tag] += 1
        if BLOCKS.fullmatch(tag):
            self.parts.append("\n")

    def handle_endtag(self, tag: str) -> None:
        if tag == "a" and LINK_TO_A_PAGE.match(self.link):
            self.handle_data(f" ({urljoin(self.url, self.link)})")
        if self.depths.get(tag):
            self.depths[tag] -= 1
        if BLOCKS.fullmatch(tag):
            self.parts.append("\n")
        elif tag in ("td", "th"):
            self.parts.append("\t")

    def handle_data(self, data: str) -> None:
        if any(self.depths[tag] for tag in self.hidden):
            return
        if not self.depths["pre"]:
            data = re.sub(r"\s+", " ", data)
        self.parts.append(data)
