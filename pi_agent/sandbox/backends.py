"""Translates the rules for each kind of sandbox: Landlock, bubblewrap and Seatbelt."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from pi_agent.sandbox import sockets
from pi_agent.sandbox.rules import Rules

_SEATBELT = "/usr/bin/sandbox-exec"
_SEATBELT_VERDICTS = {"none": ("deny", "deny"), "read": ("allow", "deny"), "write": ("allow", "allow")}


@dataclass
class SandboxPlan:
    """One way to confine a supervisor: a program to wrap it in, or arguments for the functions in `linux`.

    Attributes:
        gaps: What this way cannot stop commands from doing.
        hides_sockets: It can close a socket only by hiding its path.
        has_stand_ins: It shows an attempt's copy at the project's path.
    """

    wrapper: list[str] = field(default_factory=list)
    namespaces: dict[str, Any] | None = None
    landlock: dict[str, Any] | None = None
    gaps: list[str] = field(default_factory=list)
    hides_sockets: bool = False
    has_stand_ins: bool = False

    def holds_for(self, old: "SandboxLayout | None", new: "SandboxLayout | None") -> bool:
        """Whether a sandbox made for `old` suits `new`."""
        if not (old and new):
            return old is new
        if self.hides_sockets and old.closed_sockets != new.closed_sockets:
            return False
        if self.landlock and not self.namespaces and old.beside_hidden != new.beside_hidden:
            return False
        return old == new


@dataclass
class SandboxLayout:
    """The rules laid over the files that exist now. A sandbox binds to inodes, so it is stale once this differs."""

    rules: Rules
    inodes: dict[str, int]
    network: bool
    sealed: bool  # read-only mode, in which nothing can be written but a scratch folder
    open_sockets: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)  # also those that do not exist yet
    stand_ins: dict[str, str] = field(default_factory=dict)  # by place, the folder to show there
    is_open: bool = False  # only a few folders are closed, and only to writing

    @cached_property
    def beside_hidden(self) -> dict[str, int]:
        """The inodes of all that lies beside a hidden path, or beside one of its parents, by path.

        Landlock can only allow, so it hides a path by allowing these.
        """
        hidden = {path for path in self.hidden if self.rules.around(path) == "read"}
        parents = {parent for path in hidden for parent in _parents(path)}
        entries = (entry for parent in sorted(parents) for entry in _entries(parent))
        closed = parents.union(self.hidden)
        return {entry.path: entry.inode() for entry in entries if entry.path not in closed}

    @cached_property
    def closed_sockets(self) -> dict[str, int]:
        """The inodes of the outside servers' sockets that the user has not opened, by path."""
        return _inodes(path for path in sockets.usual_sockets() if not sockets.is_listed(path, self.open_sockets))

    def hiding_sockets(self) -> Rules:
        """The rules for a sandbox that has no other way to close a socket."""
        rules = Rules(self.rules)
        rules.update({path: "none" for path in self.closed_sockets if rules.access(path) != "none"})
        rules.update({path: "read" for path in self.open_sockets if rules.access(path) == "none"})
        return Rules(sorted(rules.items()))


def lay_out(rules: Rules, home: str, open_sockets: list[str], *, network: bool, sealed: bool) -> SandboxLayout:
    """Lay the rules over the files as they are now, and drop those that have no effect. `home` is the agent's."""
    # Hide the whole home and show its public entries, so that a key stored later is hidden too.
    shown = {entry.path: rules.access(entry.path) for entry in _entries(home)}
    rules = Rules({**rules, **shown, home: "none"})
    inodes = _inodes([*rules, *open_sockets])
    existing = sorted(rules.keys() & inodes.keys())
    hidden_twice = {path for path in existing if rules[path] == "none" and rules.around(path) == "none"}
    kept = Rules({path: rules[path] for path in existing if path not in hidden_twice})
    kept.update({path: "read" for path in open_sockets if rules.access(path) == "none" and path in inodes})
    inodes = {path: inodes[path] for path in (*kept, *open_sockets) if path in inodes}
    hidden = [path for path in rules.having("none") if path == home or not path.startswith(f"{home}/")]
    return SandboxLayout(kept, inodes, network, sealed, open_sockets, hidden)


def lay_out_openly(rules: Rules, stand_ins: dict[str, str]) -> SandboxLayout:
    """A layout that hides nothing, and leaves the network and every socket open."""
    return SandboxLayout(rules, _inodes(rules), True, False, ["/", "@"], stand_ins=stand_ins, is_open=True)


def _inodes(paths: Iterable[str]) -> dict[str, int]:
    found = {}
    for path in paths:
        if os.access(path, os.F_OK):  # most do not exist, and this is cheaper than an exception
            with suppress(OSError):
                found[path] = os.stat(path).st_ino
    return found


@cache
def find_backend() -> str | None:
    """The name of the sandbox that works on this system, if any does."""
    if sys.platform == "darwin":
        return "seatbelt" if _works([_SEATBELT, "-p", "(version 1) (allow default)"]) else None
    if _landlock_abi() < 3 and _bubblewrap_works():
        return "bubblewrap"
    # The first ABI forbids every rename between folders, which no build survives.
    return "landlock" if _landlock_abi() >= 2 else None


def plans(layout: SandboxLayout) -> Iterator[SandboxPlan]:
    """The ways to try, best first. Namespaces are often forbidden, and only trying tells."""
    if sys.platform == "darwin":
        yield SandboxPlan([_SEATBELT, "-p", seatbelt_profile(layout)], hides_sockets=True)
        return
    abi = _landlock_abi()
    if abi >= 3:
        yield _landlock_with_namespaces(layout, abi)
    if _bubblewrap_works():
        wrapper = _bubblewrap(layout, layout.hiding_sockets())
        yield SandboxPlan(wrapper, hides_sockets=True, has_stand_ins=bool(layout.stand_ins))
    if abi >= 2:
        yield _landlock_alone(layout, abi)


def _landlock_with_namespaces(layout: SandboxLayout, abi: int) -> SandboxPlan:
    """Landlock confines writes, and the namespaces hide paths and the network."""
    hides_sockets = abi < 9
    rules = layout.hiding_sockets() if hides_sockets else layout.rules
    mounts, origins = _with_stand_ins(_mounts(rules, every_rule=layout.sealed), layout)
    writable_stand_ins = [path for path, access in mounts if path in origins and access == "write"]
    return SandboxPlan(
        namespaces={"mounts": mounts, "network": layout.network, "sealed": layout.sealed, "origins": origins},
        landlock={
            "readable": ["/"],
            "writable": [*layout.rules.having("write"), *writable_stand_ins],
            "sockets": _reachable_sockets(layout),
            "network": True,
        },
        hides_sockets=hides_sockets,
        has_stand_ins=bool(origins),
    )


def _landlock_alone(layout: SandboxLayout, abi: int) -> SandboxPlan:
    """For systems that forbid namespaces. It leaves gaps."""
    if layout.is_open:
        layout = replace(layout, rules=_writable_beside(layout.rules))
    readable = ["/"]
    if layout.beside_hidden:
        readable = [*layout.beside_hidden, *layout.rules.having("read")]
    landlock = {
        "readable": readable,
        "writable": layout.rules.having("write"),
        "sockets": _reachable_sockets(layout),
        "network": layout.network,
    }
    return SandboxPlan(landlock=landlock, gaps=_gaps(layout, abi))


def _reachable_sockets(layout: SandboxLayout) -> list[str]:
    return [*layout.open_sockets, *sockets.resolved(sockets.HARMLESS.split())]


def _writable_beside(rules: Rules) -> Rules:
    """The rules for Landlock alone, which cannot close a part of an open folder. So open that folder's other entries.

    /tmp stays open, as commands must be able to add to it.
    """
    closed = [path for path in rules.having("read") if not path.startswith("/tmp/")]
    parents = {parent for path in closed for parent in _parents(path) if rules.access(parent) == "write"}
    beside = [entry.path for parent in parents for entry in _entries(parent) if not entry.is_symlink()]
    return Rules({path: rules.access(path) for path in sorted({*rules, *beside} - parents)})


def _gaps(layout: SandboxLayout, abi: int) -> list[str]:
    """What Landlock cannot stop without namespaces."""
    rules = layout.rules
    gaps = [f"reading or changing {path}" for path in rules if rules[path] != "write" and rules.around(path) == "write"]
    if abi < 3:
        gaps.append("emptying files outside the project")
    if abi < 9 and layout.closed_sockets:
        gaps.append("using the sockets of servers such as tmux and Docker")
    if abi < 10 and not layout.network:
        gaps.append("using UDP" if abi >= 4 else "using the network")
    return gaps


def _mounts(rules: Rules, *, every_rule: bool) -> list[tuple[str, str]]:
    """The paths to mount, each with its access, outermost first.

    Without `every_rule`, a writable folder is mounted only if it must be, as no rename or hard link crosses a mount.
    """
    guarded = {path for path in rules if rules[path] != "write"}
    mounts = {path: rules[path] for path in rules if every_rule or not guarded.isdisjoint([path, *_parents(path)])}
    # A mount point cannot be renamed, so making one of each parent keeps a guarded path where it is.
    for path in guarded:
        mounts |= {parent: rules.access(parent) for parent in _parents(path) if rules.around(parent) == "write"}
    return sorted(mounts.items())


def _with_stand_ins(
    mounts: list[tuple[str, str]], layout: SandboxLayout
) -> tuple[list[tuple[str, str]], dict[str, str]]:
    """Repeat each stand-in's mounts at its place. Returns all mounts, and the origins of the new ones."""
    result = dict(mounts)
    origins = {}
    for place, folder in layout.stand_ins.items():
        result = {path: access for path, access in result.items() if place not in _parents(path)}
        inside = [(path, access) for path, access in mounts if folder in _parents(path)]
        for path, access in [(folder, layout.rules.access(folder)), *inside]:
            target = place + path.removeprefix(folder)
            result[target] = access
            origins[target] = path
    return sorted(result.items()), origins


def _bubblewrap(layout: SandboxLayout, rules: Rules) -> list[str]:
    """The command that runs another under these rules."""
    command = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--cap-drop", "ALL"]
    last = []
    if not layout.network:
        last.append("--unshare-net")
    mounts, origins = _with_stand_ins(_mounts(rules, every_rule=True), layout)
    for path, access in mounts:
        origin = origins.get(path, path)
        if access == "write":
            command += ["--bind", os.path.realpath(origin), path]
        elif access == "read":
            command += ["--ro-bind", os.path.realpath(origin), path]
        elif os.path.isdir(origin):
            command += ["--tmpfs", path]
            last += ["--remount-ro", path]
        else:
            command += ["--ro-bind", "/dev/null", path]
    return command + last


def seatbelt_profile(layout: SandboxLayout) -> str:
    """The sandbox of macOS, in its own language. Later lines win, and the rules are sorted outermost first."""
    lines = [
        "(version 1) (allow default) (deny file-write*) (deny signal) (allow signal (target same-sandbox))",
        '(allow file-write* (regex #"^/dev/(null|zero|ptmx|tty.*|fd/.*|dtracehelper)$"))',
    ]
    for path, access in layout.rules.items():
        reading, writing = _SEATBELT_VERDICTS[access]
        lines.append(f"({reading} file-read-data {_subpath(path)})")
        lines.append(f"({writing} file-write* {_subpath(path)})")
    for verdict, paths in (("deny", layout.closed_sockets), ("allow", layout.open_sockets)):
        for path in filter(os.path.isabs, paths):
            lines.append(f"({verdict} network-outbound (remote unix-socket {_subpath(path)}))")
    if not layout.network:
        lines.append('(deny network-outbound (remote ip)) (allow network-outbound (remote ip "localhost:*"))')
    return "\n".join(lines)


def _subpath(path: str) -> str:
    return f"(subpath {json.dumps(path, ensure_ascii=False)})"


def _parents(path: str) -> Iterator[str]:
    while path != "/":
        path = os.path.dirname(path)
        yield path


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError):
        return list(os.scandir(folder))
    return []


def _landlock_abi() -> int:
    from pi_agent.sandbox.linux import landlock_abi

    return landlock_abi() if sys.platform == "linux" else 0


@cache
def _bubblewrap_works() -> bool:
    return _works(_bubblewrap(SandboxLayout(Rules(), {}, network=True, sealed=False), Rules()))


def _works(wrapper: list[str]) -> bool:
    """Whether this wrapper is installed, and can run a command here."""
    found = shutil.which(wrapper[0])
    return bool(found) and subprocess.run([*wrapper, "true"], capture_output=True, check=False).returncode == 0
