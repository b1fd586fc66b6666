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
    """Colours the lines of one block of code, in order. An unknown language gets no colour."""

    def __init__(self, language: str) -> None:
        self._lexer: Lexer
        try:
            self._lexer = get_lexer_by_name(language or "text", stripnl=False)
        except ClassNotFound:
            self._lexer = get_lexer_by_name("text", stripnl=False)
        self._opening = ""  # the line that began a string or a comment which is still open

    def line(self, source: str, *, ended: bool = True) -> Text:
        """Colour the next line. One that has not `ended` will be given again, with more of its text."""
        if len(source) > _LONGEST_LEXED:
            return Text(source)
        tokens = list(self._lexer.get_tokens(f"{self._opening}{source}\n"))
        text = Text.assemble(*((value, _THEME.get_style_for_token(kind)) for kind, value in tokens))
        text.right_crop(1)  # the line end
        if self._opening:
            text = text[len(self._opening) :]
        if ended:
            last_kind = tokens[-1][0]
            is_open = is_token_subtype(last_kind, String) or is_token_subtype(last_kind, Comment.Multiline)
            if not is_open:
                self._opening = ""
            elif not self._opening:
                self._opening = f"{source}\n"
        return text
