"""Colours code a line at a time, with the terminal's own palette, which suits its background."""

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String, is_token_subtype
from pygments.util import ClassNotFound
from rich.style import Style
from rich.syntax import ANSISyntaxTheme
from rich.text import Text

_STYLES = {
    Comment: "dim",
    Keyword: "magenta",
    Operator.Word: "magenta",
    String: "green",
    Number: "cyan",
    Name.Builtin: "cyan",
    Name.Decorator: "cyan",
    Name.Tag: "cyan",
    Name.Function: "bold",
    Name.Class: "bold",
    Generic.Inserted: "green",
    Generic.Deleted: "red",
    Generic.Subheading: "dim",
    Generic.Heading: "bold",
}
_THEME = ANSISyntaxTheme({token: Style.parse(style) for token, style in _STYLES.items()})
_LONGEST_LEXED = 2_000  # characters; beyond them, colour is not worth what a lexer may cost


class Highlighter:
    def __init__(self, language: str) -> None:
        self._lexer: Lexer
        try:
            self._lexer = get_lexer_by_name(language or "text", stripnl=False)
        except ClassNotFound:
            self._lexer = get_lexer_by_name("text", stripnl=False)
        self._opening = ""  # the line that began a string or a comment which is still open

    def line(self, source: str, *, ended: bool = True) -> Text:
        if len(source) > _LONGEST_LEXED:
            return Text(source)
        tokens = list(self._lexer.get_tokens(f"{self._opening}{source}\n"))
        text = Text.assemble(*((value, _THEME.get_style_for_token(kind)) for kind, value in tokens))
        text.right_crop(1)
        text = text[len(self._opening) :] if self._opening else text
        if ended:
            is_open = any(is_token_subtype(tokens[-1][0], kind) for kind in (String, Comment.Multiline))
            self._opening = (self._opening or f"{source}\n") if is_open else ""
        return text
