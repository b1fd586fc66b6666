"""Turns rules into the terms of each sandbox: Landlock, bubblewrap and Seatbelt."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pi_agent.sandbox.rules import Rules

_SEATBELT = "/usr/bin/sandbox-exec"


@dataclass
class Plan:
    """One way to confine a supervisor: a program to wrap it in, or arguments for `linux.confine`."""

    wrapper: list[str] = field(default_factory=list)
    landlock: dict[str, Any] | None = None
    gaps: list[str] = field(default_factory=list)  # what this way cannot enforce

    def holds_for(self, old: "Layout | None", new: "Layout | None") -> bool:
        """Whether a sandbox made for `old` suits `new`. Only Landlock's list of neighbours makes those matter."""
        by_mounts = not self.landlock or self.landlock["mounts"] is not None
        return old.guarded() == new.guarded() if by_mounts and old and new else old == new


@dataclass
class Layout:
    """The rules laid over the files that exist now. A sandbox binds to inodes, so it is stale once this differs."""

    rules: Rules
    readable: list[str]
    inodes: dict[str, int]
    network: bool
    sealed: bool  # a plan mode, in which even a file's mode and times stay as they are

    def guarded(self) -> dict[str, tuple[str, int]]:
        return {path: (access, self.inodes[path]) for path, access in self.rules.items()}


def lay_out(rules: Rules, home: str, *, network: bool, sealed: bool) -> Layout:
    # Hide the whole home and show its public entries, so that a key stored later is hidden too.
    shown = {entry.path: rules.access(entry.path) for entry in _entries(home)}
    rules = Rules({**rules, **shown, home: "none"})
    rules = Rules({path: rules[path] for path in sorted(rules) if not rules[path] == rules.around(path) == "none"})
    # Landlock can only allow. To deny a path, allow everything beside it and beside each of its parents.
    hidden = [path for path in rules.having("none") if rules.around(path) == "read"]
    parents = {parent for path in hidden for parent in _parents(path)}
    inodes = {
        entry.path: entry.inode()
        for parent in sorted(parents)
        for entry in _entries(parent)
        if entry.path not in parents and rules.get(entry.path) != "none"
    }
    readable = [*inodes, *rules.having("read")] if parents else ["/"]
    for path in list(rules):
        try:
            inodes[path] = os.stat(path).st_ino
        except OSError:
            del rules[path]
    return Layout(rules, readable, inodes, network, sealed)


@cache
def find_backend() -> str | None:
    if sys.platform == "darwin":
        return "seatbelt" if _works([_SEATBELT, "-p", "(version 1) (allow default)"]) else None
    if _landlock_abi() < 3 and _bubblewrap_works():
        return "bubblewrap"
    # The first ABI forbids every rename between folders, which no build survives.
    return "landlock" if _landlock_abi() >= 2 else None


def plans(layout: Layout) -> Iterator[Plan]:
    """The ways to try, best first. Namespaces are often forbidden, and only trying tells."""
    if sys.platform == "darwin":
        yield Plan([_SEATBELT, "-p", seatbelt_profile(layout)])
        return
    abi, rules = _landlock_abi(), layout.rules
    exposed = [path for path in rules if rules[path] != "write" and rules.around(path) == "write"]
    base = {"writable": rules.having("write"), "network": layout.network, "sealed": layout.sealed}
    if abi >= 3:
        yield Plan(landlock={**base, "readable": ["/"], "mounts": _mounts(rules, every_rule=layout.sealed)})
    if _bubblewrap_works():
        yield Plan(_bubblewrap(layout))
    if abi >= 2:
        gaps = [f"reading or changing {path}" for path in exposed]
        gaps += ["emptying files outside the project"] * (abi < 3)
        gaps += ["using UDP" if abi >= 4 else "using the network"] * (abi < 10 and not layout.network)
        yield Plan(landlock={**base, "readable": layout.readable, "mounts": None}, gaps=gaps)


def _mounts(rules: Rules, *, every_rule: bool) -> list[tuple[str, str]]:
    """Outermost first. A writable folder is mounted only if it must be, as no rename or hard link crosses a mount."""
    guarded = {path for path in rules if rules[path] != "write"}
    mounts = {path: rules[path] for path in rules if every_rule or not guarded.isdisjoint([path, *_parents(path)])}
    # A mount point cannot be renamed, so making one of each parent keeps a guarded path where it is.
    for path in guarded:
        mounts |= {parent: rules.access(parent) for parent in _parents(path) if rules.around(parent) == "write"}
    return sorted(mounts.items())


def _bubblewrap(layout: Layout) -> list[str]:
    command = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--cap-drop", "ALL"]
    last = [] if layout.network else ["--unshare-net"]
    for path, access in _mounts(layout.rules, every_rule=True):
        if access != "none":
            command += ["--bind" if access == "write" else "--ro-bind", os.path.realpath(path), path]
        elif os.path.isdir(path):
            command += ["--tmpfs", path]
            last += ["--remount-ro", path]
        else:
            command += ["--ro-bind", "/dev/null", path]
    return command + last


def seatbelt_profile(layout: Layout) -> str:
    """Later lines win, and the rules are sorted outermost first."""
    lines = [
        "(version 1) (allow default) (deny file-write*) (deny signal) (allow signal (target same-sandbox))",
        '(allow file-write* (regex #"^/dev/(null|zero|ptmx|tty.*|fd/.*|dtracehelper)$"))',
    ]
    for path, access in layout.rules.items():
        place = f"(subpath {json.dumps(path, ensure_ascii=False)})"
        lines.append(f"({'deny' if access == 'none' else 'allow'} file-read-data {place})")
        lines.append(f"({'allow' if access == 'write' else 'deny'} file-write* {place})")
    if not layout.network:
        lines.append('(deny network-outbound (remote ip)) (allow network-outbound (remote ip "localhost:*"))')
    return "\n".join(lines)


def _parents(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := os.path.dirname(path))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError):
        return list(os.scandir(folder))
    return []


def _landlock_abi() -> int:
    from pi_agent.sandbox.linux import landlock_abi

    return landlock_abi() if sys.platform == "linux" else 0


@cache
def _bubblewrap_works() -> bool:
    return _works(_bubblewrap(Layout(Rules(), [], {}, network=True, sealed=False)))


def _works(wrapper: list[str]) -> bool:
    found = shutil.which(wrapper[0])
    return bool(found) and subprocess.run([*wrapper, "true"], capture_output=True, check=False).returncode == 0
