"""The system calls with which a process confines itself on Linux. It runs in the supervisor: standard library only."""

import ctypes
import fcntl
import os
import socket
import stat
import struct
from collections.abc import Container, Iterator
from itertools import islice

_libc = ctypes.CDLL(None, use_errno=True)

# These calls have the same numbers on every architecture in use.
_MOUNT_SETATTR = 442
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_SET_DUMPABLE = 4
_SET_CHILD_SUBREAPER = 36
_SET_NO_NEW_PRIVS = 38
_NEW_MOUNTS = 0x20000
_NEW_USER = 0x10000000
_NEW_NETWORK = 0x40000000
_BIND = 0x1000
_RECURSIVE = 0x4000
_SLAVE = 0x80000
_READ_ONLY = 1
_NO_DEVICES = 4
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_TRUNCATE = 1 << 14
_CONNECT = 1 << 16  # to a socket that was made outside the sandbox
_CHANGE_FOLDER = 0x3FF0  # remove, make and move entries of every kind
_MAKE_DEVICE = 1 << 6 | 1 << 11
_TCP = 0b0011
_UDP = 0b1100
_SIGNALS = 0b10
# What root keeps: chown, dac_override, fowner, fsetid, kill, setgid, setuid and net_bind_service.
_ORDINARY_CAPABILITIES = 0b100_1111_1011
_ABSTRACT_SOCKETS = 0b01
_STAND_INS = 100
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "dri", "kfd", "dxg")


def landlock_abi() -> int:
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def adopt_orphans() -> None:
    _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def enter_namespaces(mounts: list[tuple[str, str]], network: bool, sealed: bool, origins: dict[str, str]) -> None:
    """Mounts hide what must not be read. A `sealed` sandbox is read-only but for its writable mounts.

    A mount shows what is at its own path, unless `origins` names another.
    """
    _unshare(_NEW_MOUNTS | (0 if network else _NEW_NETWORK))
    _mount_all(mounts, sealed, origins)
    if not network:
        with socket.socket() as handle:  # bring up a loopback of its own, so that local servers still work
            fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 1))


def mount_read_only(path: str) -> None:
    _call("mount", path, path, None, _BIND | _RECURSIVE, None)
    _set_flags(path, add=_READ_ONLY, recursive=True)


def confine(readable: list[str], writable: list[str], sockets: list[str], network: bool) -> None:
    """Restrict this process with Landlock, for good. Among `sockets`, "@" stands for those that have no path."""
    _call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _restrict(readable, writable, sockets, network)
    _drop_capabilities()
    hide_memory()


def hide_memory() -> None:
    """Keep the user's other processes from reading this one's memory."""
    _call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)


def _restrict(readable: list[str], writable: list[str], sockets: list[str], network: bool) -> None:
    abi = landlock_abi()
    on_files = _READ_FILE | _WRITE_FILE | (_TRUNCATE if abi >= 3 else 0)
    connect = _CONNECT if abi >= 9 else 0
    ports = 0 if network or abi < 4 else _TCP | (_UDP if abi >= 10 else 0)
    scopes = _SIGNALS if "@" in sockets else _SIGNALS | _ABSTRACT_SOCKETS
    handled = struct.pack("QQQ", on_files | _CHANGE_FOLDER | connect, ports, scopes if abi >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    devices = [f"/dev/{name}" for name in os.listdir("/dev") if name in _DEVICES or name.startswith("nvidia")]
    everything = on_files | _CHANGE_FOLDER & ~_MAKE_DEVICE
    allowed = [(readable, _READ_FILE), (devices, on_files), (writable, everything)]
    if connect:
        allowed.append(([path for path in sockets if path != "@"], connect))
    for paths, rights in allowed:
        for path in paths:
            try:
                handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)  # a link must not open up its target
            except OSError:
                continue
            rule = struct.pack("=Qi", rights if os.path.isdir(handle) else rights & ~_CHANGE_FOLDER, handle)
            _call("syscall", _ADD_RULE, ruleset, 1, rule, 0)
            os.close(handle)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _unshare(kinds: int) -> None:
    user = os.geteuid()
    group = os.getegid()
    try:
        _call("unshare", kinds)
    except PermissionError:
        _call("unshare", kinds | _NEW_USER)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _call("mount", None, "/", None, _RECURSIVE | _SLAVE, None)


def _mount_all(mounts: list[tuple[str, str]], sealed: bool, origins: dict[str, str]) -> None:
    # Opened first, since a mount covers what is under it.
    sources = [os.open(origins.get(path, path), os.O_PATH) for path, _ in mounts]
    for (path, access), source in zip(mounts, sources, strict=True):
        is_folder = os.path.isdir(source)
        if not os.path.exists(path):
            os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
            if not is_folder:
                os.mknod(path)
        if access == "none" and is_folder:
            names = list(islice(_files_under(path, dict(mounts)), _STAND_INS))
            _call("mount", "tmpfs", path, "tmpfs", 0, "mode=755")
            for name in names:  # which cannot be opened. In an empty folder, git would commit their deletion.
                os.makedirs(os.path.dirname(name), exist_ok=True)
                os.mknod(name, stat.S_IFSOCK)
        else:
            origin = "/dev/null" if access == "none" else f"/proc/self/fd/{source}"
            _call("mount", origin, path, None, _BIND | _RECURSIVE, None)
        os.close(source)
    if sealed:
        _set_flags("/", add=_READ_ONLY, recursive=True)
    for path, access in mounts:
        if access != "write":
            _set_flags(path, add=_READ_ONLY | _NO_DEVICES)
        elif sealed:
            _set_flags(path, remove=_READ_ONLY)


def _files_under(top: str, except_under: Container[str]) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if f"{folder}/{name}" not in except_under]
        yield from (path for name in files if (path := f"{folder}/{name}") not in except_under)


def _set_flags(path: str, *, add: int = 0, remove: int = 0, recursive: bool = False) -> None:
    flags = struct.pack("QQQQ", add, remove, 0, 0)
    _call("syscall", _MOUNT_SETATTR, -1, path, 0x8000 if recursive else 0, flags, len(flags))


def _drop_capabilities() -> None:
    """Root could otherwise look under the mounts, or read the environment of any process."""
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    sets = (ctypes.c_uint32 * 6)()
    _call("capget", header, sets)
    kept = sets[1] & _ORDINARY_CAPABILITIES if os.geteuid() == 0 else 0
    _call("capset", header, (ctypes.c_uint32 * 6)(kept, kept))


def _call(name: str, *arguments: object) -> int:
    values = [
        ctypes.c_long(item) if isinstance(item, int) else os.fsencode(item) if isinstance(item, str) else item
        for item in arguments
    ]
    if (result := int(getattr(_libc, name)(*values))) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result
