"""Tells which values in variables and settings files are secret."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY|CREDENTIALS?|AUTHORIZATION"
    r"|(^|_)(KEY|PASS|PW|PAT|AUTH|SALT|PEPPER|COOKIE|DSN|WEBHOOK(_URL)?|CONNECTION_STRING)|_PWD|ACCESS_KEY_ID"
    r"|(DB|SQL|PG|SSH|FTP|SMTP|MAIL|ADMIN|ROOT|USER|STORE|KEY)(PASS|PWD?))"
    r"(_(\d+|BASE|BASE64|B64|DATA|JSON|VALUE|PROD\w*|DEV|LIVE|TEST|STAGING|OLD|NEW))?$|(^|_)(SECRET|PASSWORD|TOKEN)_"
)
_PUBLIC_NAME = re.compile(
    r"PUBLIC|PUBLISHABLE|^GPG_KEY$|(?<!WEBHOOK)_UR[LI]$|(?<!KEY)_ID$"
    r"|_(FILE|PATH|DIR|NAME|TYPE|HOST|ENDPOINT|HEADER|LIMIT|LENGTH|TTL|EXPIR\w+|TIMEOUT|ALGORITHM|BACKEND|STORE)$"
    r"|(^|_)(SHA|COMMIT|REVISION|VERSION|DIGEST)$"
)
_NO_VALUE = re.compile(
    r"(?i)true|false|yes|no|on|off|none|null|\d{0,3}|\$[{(].*|\$[a-z_]+|<.*>|[{\[]"
    r"|[~.]*/[a-z_./-]*|[~.]*/[\w ./@-]*\.[a-z][a-z\d]{1,4}"  # a path; Base64 may begin with a slash, but has no dot
)
_ORDINARY = re.compile(
    r".{0,7}|[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|[a-z_ -]{1,11}|\d{1,11}"
    r"|(?i:(your|change|replace)[-_ ][a-z_ -]{1,22})"
)
# Not every key opens something. `SORT_KEY=createdAt` names a field, which the project's code spells out too.
_LOOKUP_KEY = re.compile(
    r"(CACHE|SORT|PARTITION|PRIMARY|FOREIGN|RANGE|ROUTING|INDEX|STORAGE|OBJECT|S3|PROJECT)_KEY\W*"
    r"[A-Za-z][a-z]{1,14}(([_./:-]|[A-Z])[a-z]{1,14}){0,3}$"
)
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=[A-Z\d]*[a-z])(?=[a-z\d]*[A-Z])[A-Za-z\d]{24}|^[\da-f]{32,}$")
_KNOWN_FORM = re.compile(r"(sk-|[sr]k_(live|test)_|whsec_|xox[a-z]-|npm_|AKIA|AIza|eyJ)[\w.-]{16,}")
_URL_LOGIN = re.compile(r"://([^\s/:@\"']*:)?([^\s/\"']+)@")
_URL_PARAMETER = re.compile(r"(?i)[?&;](\w*(?:password|pwd|token|secret|key|sig)=)([^\s&;\"']+)")
_ASSIGNMENT = re.compile(
    r"""
    (?<![\w.-]) (?P<name>[\w.-]{1,80}) (?: ["']?[ \t]*[=:][ \t]* | (?<=password)[ >] | (?<=[Tt]oken)"?[ ] | "[ ]value= )
    (?: "(?P<double>(?:[^"\\]|\\.)*)" | '(?P<single>[^']*)' | (?P<bare>[^\r\n]*) )
    """,
    re.VERBOSE,
)
_AFTER_A_VALUE = re.compile(r"\s+#.*|</\w+>.*|\s+(machine|login|account) .*|\s+$")


class Secret(NamedTuple):
    """A value, and what stands just before it where it is set, such as `DB_PASSWORD=`."""

    label: str
    value: str

    @property
    def is_ordinary(self) -> bool:
        """Whether other text may hold the same by chance, as with `postgres`."""
        return bool(_ORDINARY.fullmatch(self.value) or _LOOKUP_KEY.search(self.label + self.value))


def in_variable(name: str, value: str) -> Iterator[Secret]:
    yield from _in_urls(value)
    if _has_secret_name(name) or _KNOWN_FORM.fullmatch(value):
        yield from _as_printed(name, value)


def in_file(text: str, *, is_dotenv: bool) -> Iterator[Secret]:
    """Reads `NAME=VALUE` and its kin in INI, TOML, YAML, JSON and XML. In a `.env`, a random value counts too."""
    yield from _in_urls(text)
    position = 0
    while found := _ASSIGNMENT.search(text, position):
        name = found["name"]
        quoting = found.lastgroup or "bare"
        value = found[quoting]
        if quoting == "bare":
            value = _AFTER_A_VALUE.sub("", value[:10_000])
        is_random = is_dotenv and _RANDOM.search(value) and "://" not in value and not _PUBLIC_NAME.search(name)
        if _has_secret_name(name) or _KNOWN_FORM.fullmatch(value) or is_random:
            yield from spellings(text[found.start() : found.start(quoting)], value)
            yield from _as_printed(name, value)
            position = found.end()
        else:
            position = found.start(quoting)  # the line may hold more, as in `//host:80/:_authToken=VALUE`


def in_pgpass(text: str) -> Iterator[Secret]:
    """Reads PostgreSQL's `host:port:database:user:password`."""
    for user, password in re.findall(r"^(?!#)(?:[^:\n]*:){3}([^:\n]*):(.+)", text, re.MULTILINE):
        yield from spellings(f":{user}:", password)
        yield from spellings(f":{user}:", re.sub(r"\\(.)", r"\1", password))


def spellings(label: str, value: str) -> Iterator[Secret]:
    """The forms in which a value gets printed. One of several lines, such as a private key, is taken line by line."""
    value = value.strip()
    bare = re.sub(r"^(Bearer|Basic|token) ", "", value)
    if _NO_VALUE.fullmatch(bare):
        return
    lines = re.split(r"\r?\n|\\n", value)
    if len(lines) > 1:
        yield from (Secret("", line.strip()) for line in lines if len(line) >= 16 and not line.startswith("-----"))
    if "\n" not in value:
        yield Secret(label, value)
        yield Secret(label, json.dumps(value)[1:-1])
        yield Secret(label, repr(value)[1:-1])
        if not Secret(label, value).is_ordinary:
            yield Secret(label, quote(value, safe="", errors="replace"))
        yield Secret(label, bare)


def _as_printed(name: str, value: str) -> Iterator[Secret]:
    """As `env` prints a variable. An ordinary word needs its label, so also as `export` and Python's dicts do."""
    yield from spellings(f"{name}=", value)
    if _ORDINARY.fullmatch(value):
        yield from spellings(f'declare -x {name}="', value)
        yield from spellings(f"'{name}': '", value)


def _has_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()
    return bool(_SECRET_NAME.search(words)) and not _PUBLIC_NAME.search(words) and name != "key"


def _in_urls(text: str) -> Iterator[Secret]:
    if "=" in text:
        for label, value in _URL_PARAMETER.findall(text):
            yield from spellings(label, value)
    for user, password in _URL_LOGIN.findall(text):
        if user or len(password) >= 20:  # with no user, it is a token or only a name
            yield from spellings(f"://{user}", password)
            yield from spellings(f"://{user}", unquote(password))
