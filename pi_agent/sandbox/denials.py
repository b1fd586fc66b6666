"""Works out, from a command and its output, whether the sandbox got in its way and what would let it through."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from pi_agent.core.errors import Refused

_DENIED = "Permission denied|Read-only file system|Operation not permitted"
_SIGNS = (
    rf"{_DENIED}|\b(EACCES|EROFS|EPERM|No such device or address|can only add regular files)\b"
    r"|failed to sign the data|gpg: signing failed|Couldn't (load public key|get agent socket|sign message)"
    r"|Host key verification failed|no new privileges|Cannot connect to the Docker daemon|Failed to connect to .*bus"
    r"|(Error connecting to|connection to your authentication) agent"
)
_SURE_SIGNS = rf"(: |\] |\()({_DENIED}|No such device or address)|EACCES|EROFS|gpg failed to sign"
_OFFLINE = "Network is unreachable|not resolve|name resolution|Connection refused|t connect|ENETUNREACH|EAI_AGAIN"
_NO_CONNECTION = f"{_DENIED}|EACCES|connect|no server running"
_PATH = re.compile(r"(?:~|\$HOME|(?<![\w.]))/[\w.@+/-]*[\w@+-]")
# What programs say when they find no credential, and the start of the names of those that they look for.
_NOT_LOGGED_IN = {
    "gh auth login": ("GH_", "GITHUB_", "~/.config/gh/"),
    "glab auth login": ("GITLAB_", "GLAB_", "~/.config/glab-cli"),
    "Unable to locate credentials|Could not load credentials|NoCredentialProviders": ("AWS_", "~/.aws"),
    "could not read (Username|Password)": ("~/.git-credentials", "~/.config/git/", "~/.netrc"),
    r"ENEEDAUTH|npm (ERR!|error) code E401": ("NPM_", "NODE_AUTH_"),
}


class Grant(NamedTuple):
    """Something closed that the user can open: one entry of one of their settings."""

    setting: Literal["pass_env", "readable", "sockets"]
    value: str

    def __str__(self) -> str:
        verbs = {"pass_env": "use the variable", "readable": "read", "sockets": "connect to"}
        return f"{verbs[self.setting]} {self.value}"


class Hidden(Refused):
    """A file tool was kept from a credential, which `grant` would open."""

    def __init__(self, message: str, grant: Grant) -> None:
        super().__init__(message)
        self.grant = grant


def looks_denied(output: str, hidden: Iterable[str], *, failed: bool, network: bool) -> bool:
    """Whether a command's output has the signs of a denial, or names a hidden path."""
    if not failed:  # a pipe or a `;` hides a failure, and leaves its message at the end
        return bool(re.search(_SURE_SIGNS, output[-1_500:], re.IGNORECASE))
    signs = _SIGNS if network else f"{_SIGNS}|{_OFFLINE}"
    return bool(re.search(signs, output, re.IGNORECASE)) or any(path in output for path in hidden)


def missing_variables(command: str, output: str, withheld: Iterable[str], *, failed: bool) -> Iterator[Grant]:
    """The withheld variables that the command uses, or that its failure asks for."""
    wanted = _wanted_by(output) if failed else ()
    for name in withheld:
        used = re.search(rf"(\$\{{?|printenv |env(iron)?\W{{1,2}}(get\W\W)?){name}\b", command)
        if used or (failed and name in output) or name.startswith(wanted):
            yield Grant("pass_env", name)


def missing_files(output: str, credentials: Iterable[str], *, failed: bool) -> Iterator[Grant]:
    """The hidden credentials that the output complains of."""
    wanted = tuple(map(os.path.expanduser, _wanted_by(output))) if failed else ()
    named = _paths_in(output)
    for place in credentials:
        is_named = any(path.is_relative_to(place) for path in named)
        if (is_named or place.startswith(wanted)) and os.path.exists(place):
            yield Grant("readable", place)


def missing_sockets(command: str, output: str) -> Iterator[Grant]:
    """The sockets to which the command seems to have failed to connect."""
    if not re.search(_NO_CONNECTION, output, re.IGNORECASE):
        return
    named = _paths_in(f"{command}\n{output}".replace("unix://", " "))
    if re.search(r"\bagent\b|publickey", output):
        named.append(Path(os.environ.get("SSH_AUTH_SOCK", "")).resolve())
    yield from (Grant("sockets", str(path)) for path in dict.fromkeys(named) if _is_socket(path))


def remedy(grants: Iterable[Grant], settings_file: Path) -> str:
    """What the user must set, as a sentence."""
    values: dict[str, list[str]] = {}
    for setting, value in grants:
        values.setdefault(setting, []).append(value)
    lines = " and ".join(f"{setting} = {items}".replace("'", '"') for setting, items in values.items())
    flags = "".join(f" --pass-env {name}" for name in values.get("pass_env", ()))
    sentence = f"The user can allow that with {lines} in {settings_file}"
    if flags:
        sentence += f", or{flags}"
    return f"{sentence}."


def _wanted_by(output: str) -> tuple[str, ...]:
    """How the credentials' names and paths begin, for each program that says it is not logged in."""
    return tuple(start for sign, starts in _NOT_LOGGED_IN.items() if re.search(sign, output) for start in starts)


def _paths_in(text: str) -> list[Path]:
    """The last paths that the two ends of a text name, resolved."""
    words = list(dict.fromkeys(_PATH.findall(text[:2_000] + "\n" + text[-6_000:])))[-50:]
    return [Path(os.path.realpath(os.path.expanduser(word.replace("$HOME", "~")))) for word in words]


def _is_socket(path: Path) -> bool:
    try:
        return path.is_socket()
    except OSError:
        return False
