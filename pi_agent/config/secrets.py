"""Blanks secret values out of text, and keeps those blanks from being written over the values."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from pi_agent.config import secret_values
from pi_agent.config.credentials import is_credential
from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.config.secret_files import DOTENV, PGPASS, SecretFiles, holds_secrets
from pi_agent.config.secret_values import Secret
from pi_agent.core.errors import AgentError

BLANK = "[key removed]"
_NAMES_A_DOTENV = re.compile(r"\.env(?<!\w\.env)(rc)?\b")  # not `process.env`
_WORD = re.compile(r"[\w~$./@+-]+")
_MAX_WORDS = 40
_TELLING_START = 16  # characters
_EXPLANATION = f"{BLANK} only stands for a secret that you are not shown"


class Secrets:
    """The secrets of one folder: model keys, and the secret values in variables, `.env` files and settings.

    A value that was once seen stays secret, so the old side of a diff is blanked too.
    """

    def __init__(self, paths: Paths, keys: Keys) -> None:
        self.longest = 0  # characters that a secret can take up
        self._cwd = paths.cwd
        self._keys = keys
        self._files = SecretFiles(paths)
        self._variables: dict[bytes, bytes] = {}
        self._known: set[Secret] = set()
        self._anywhere: list[str] = []  # longest first, since one may hold another
        self._long: list[str] = []  # those that are known by their start, when a line is cut short
        self._in_place: list[Secret] = []  # ordinary words, which are blanked only after their label

    def blank(self, text: str, *, growing: bool = False) -> str:
        """The text without any secret, as the files and variables are at this moment.

        The start of a secret at the end of a `growing` text stays, to be blanked with its rest.
        """
        if not text:
            return text
        if _NAMES_A_DOTENV.search(text):  # as `grep -r` does
            self._files.search(now=False)
        self.refresh()
        return self.blank_known(text, growing=growing)

    def blank_known(self, text: str, *, growing: bool = False) -> str:
        """`blank`, with no look for new secrets."""
        for value in self._anywhere:
            text = text.replace(value, BLANK)
        end = len(text) - self.unfinished(text) if growing else len(text)
        settled = text[:end]
        for value in self._long:
            settled = _blank_cut_off(settled, value)
        text = settled + text[end:]
        for label, value in self._in_place:
            if label + value in text:
                text = re.sub(rf"({re.escape(label)}){re.escape(value)}(?![\w-])", rf"\1{BLANK}", text)
        return text

    def unfinished(self, text: str) -> int:
        """How many characters at the end of a stream to hold back, because they may be the start of a secret."""
        end = text[-self.longest :].rpartition("\n")[2]
        held = 0
        for secret in (*self._anywhere, *map("".join, self._in_place)):
            start = end.find(secret[0])
            while start >= 0 and not secret.startswith(end[start:]):
                start = end.find(secret[0], start + 1)
            if start >= 0:
                held = max(held, len(end) - start)
        return held

    def refresh(self) -> None:
        """Learn the secrets in the keys, the variables and the watched files, as they are now."""
        found = [Secret("", key) for key in self._keys.values()]
        variables = dict(os.environb)
        if variables != self._variables:
            self._variables = variables
            self.add_variables(os.environ)
        for name, text in self._files.changed():
            if name == PGPASS:
                found += secret_values.in_pgpass(text)
            else:
                found += secret_values.in_file(text, is_dotenv=bool(DOTENV.fullmatch(name)))
        self._add(found)

    def search(self) -> None:
        """Learn the secrets of the whole project, however deep they lie."""
        self._files.search(now=True)
        self.refresh()

    def learn(self, file_name: str, text: str) -> None:
        """Learn the secrets of a settings file that need not exist any more."""
        self._add(secret_values.in_file(text, is_dotenv=bool(DOTENV.fullmatch(file_name))))

    def add_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if name in self._keys.variables:  # `Keys` knows which of them are only placeholders
                continue
            self._add(secret_values.in_variable(name, value))
            if is_credential(name, value):
                self._add(secret_values.spellings(f"{name}=", value))

    def watch(self, arguments: Iterable[object]) -> None:
        """Learn the secrets that a call could reach, by the paths in its arguments, even outside the project."""
        text = " ".join(item[:4_000] for item in arguments if isinstance(item, str))
        names_a_dotenv = bool(_NAMES_A_DOTENV.search(text))
        self._files.search(now=names_a_dotenv)
        words = [word for word in _WORD.findall(text) if "/" in word or holds_secrets(word)]
        for word in words[:_MAX_WORDS]:
            self._files.add(os.path.join(self._cwd, os.path.expanduser(word.replace("$HOME", "~"))))
        if names_a_dotenv:  # the call may replace the file, and then show what it held
            self.refresh()

    def check_write(self, path: Path, before: bytes | None, after: bytes) -> None:
        """Raise AgentError if this change would put a blank where a secret belongs."""
        if after.count(BLANK.encode()) <= (before or b"").count(BLANK.encode()):
            return
        self._files.add(str(path))
        old = (before or b"").decode(errors="replace")
        if self.blank(old) != old or holds_secrets(path.name) or self._copies_a_blank(after.decode(errors="replace")):
            raise AgentError(
                f"Nothing was written to {path}: {_EXPLANATION}. Use edit, which keeps the value if the words before "
                "it stay as they are. To rename or copy a setting, use a command such as sed."
            )

    def check_command(self, command: str) -> None:
        """Raise AgentError if a command spells the blank out. Nobody can tell where it would end up."""
        if BLANK in command:
            raise AgentError(
                f"The command was not run: {_EXPLANATION}. Use the variable or the file that holds the value, or "
                "change the file with edit. To search for these words, leave out the brackets."
            )

    def check_arguments(self, arguments: object) -> None:
        """Raise AgentError if a tool that may write files is handed a blanked setting."""
        if isinstance(arguments, dict):
            arguments = list(arguments.values())
        if isinstance(arguments, list):
            for item in arguments:
                self.check_arguments(item)
        elif isinstance(arguments, str) and self._copies_a_blank(arguments):
            raise AgentError(f"The call was not made: {_EXPLANATION}. Leave that line out, or use edit.")

    def fill_in(self, text: str, old: str, new: str) -> tuple[str, str]:
        """An edit of `text` that was written against its blanked form, with the values put back.

        A blank in `new` gets the value that follows the same words in `old`. Any other stays, for `check_write`.
        """
        if BLANK not in old or old in text:
            return old, new
        known = self._known.copy()  # this may run in a thread
        values = sorted({secret.value for secret in known if secret.value in text}, key=len, reverse=True)
        if not values:
            return old, new
        parts = old.replace("\r\n", "\n").split(BLANK)
        pattern = f"({'|'.join(map(re.escape, values))})".join(map(re.escape, parts))
        matches = list(re.finditer(pattern, text.replace("\r\n", "\n")))
        if len(matches) > 1:
            raise AgentError("old_text occurs more than once. Include more of its context.")
        if not matches:
            return old, new
        by_label: dict[str, list[str]] = {}
        for part, value in zip(parts, matches[0].groups(), strict=False):
            by_label.setdefault(_last_line(part), []).append(value)
        *pieces, filled_end = new.split(BLANK)
        filled = [piece + (by_label.get(_last_line(piece)) or [BLANK]).pop(0) for piece in pieces]
        return matches[0][0], "".join(filled) + filled_end

    def _copies_a_blank(self, text: str) -> bool:
        return BLANK in text and any(label + BLANK in text for label, _ in self._known if label)

    def _add(self, found: Iterable[Secret]) -> None:
        """Remember secrets, and sort all that are known by how they are blanked."""
        new = {secret for secret in found if secret not in self._known and BLANK not in secret.value}
        if not new:
            return
        self._known |= new
        self._in_place = [secret for secret in self._known if secret.label and secret.is_ordinary]
        distinct = {secret.value for secret in self._known.difference(self._in_place)}
        self._anywhere = sorted(distinct, key=len, reverse=True)
        self._long = [value for value in self._anywhere if len(value) > _TELLING_START and "://" not in value]
        self.longest = max(len(label + value) for label, value in self._known)


def _blank_cut_off(text: str, value: str) -> str:
    """Blank the start of a value, if it is at least half of it. Less may be a header that many tokens share."""
    known = max(_TELLING_START, len(value) // 2)
    first, *pieces = text.split(value[:known])
    rest = value[known:]
    ends = [piece.removeprefix(os.path.commonprefix([piece, rest])) for piece in pieces]  # noqa: RUF071
    return BLANK.join([first, *ends])


def _last_line(text: str) -> str:
    """The last line, without a comment's mark, so that a setting can be switched off and on."""
    return text.rpartition("\n")[2].lstrip("# ")
