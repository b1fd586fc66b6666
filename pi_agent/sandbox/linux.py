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

# System calls, which have the same numbers on every architecture in use
_MOUNT_SETATTR = 442
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446

# prctl
_SET_DUMPABLE = 4
_SET_CHILD_SUBREAPER = 36
_SET_NO_NEW_PRIVS = 38

# Namespaces and mounts
_NEW_MOUNTS = 0x20000
_NEW_USER = 0x10000000
_NEW_NETWORK = 0x40000000
_BIND = 0x1000
_RECURSIVE = 0x4000
_SLAVE = 0x80000
_AT_RECURSIVE = 0x8000
_READ_ONLY = 1
_NO_DEVICES = 4
_SET_INTERFACE_FLAGS = 0x8914
_MAX_PLACEHOLDERS = 100  # for the files of one hidden folder

# Landlock's rights and scopes
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_TRUNCATE = 1 << 14
_CONNECT = 1 << 16  # to a socket that was made outside the sandbox
_CHANGE_FOLDER = 0x3FF0  # remove, make and move entries of every kind
_MAKE_DEVICE = 1 << 6 | 1 << 11
_TCP = 0b0011
_UDP = 0b1100
_ABSTRACT_SOCKETS = 0b01
_SIGNALS = 0b10
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "dri", "kfd", "dxg")

_CAPABILITIES_VERSION = 0x20080522
# What root keeps: chown, dac_override, fowner, fsetid, kill, setgid, setuid and net_bind_service.
_ORDINARY_CAPABILITIES = 0b100_1111_1011


def landlock_abi() -> int:
    """The version of Landlock in this kernel, or 0 if it has none."""
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def adopt_orphans() -> None:
    _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def enter_namespaces(mounts: list[tuple[str, str]], network: bool, sealed: bool, origins: dict[str, str]) -> None:
    """Give this process mounts of its own, which hide what must not be read, and perhaps a network of its own.

    Each mount is a path and its access. It shows what is at that path, unless `origins` names another. A `sealed`
    sandbox is read-only but for its writable mounts.
    """
    kinds = _NEW_MOUNTS
    if not network:
        kinds |= _NEW_NETWORK
    _unshare(kinds)
    _mount_all(mounts, sealed, origins)
    if not network:
        with socket.socket() as handle:  # bring up a loopback of its own, so that local servers still work
            fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))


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
    """Deny all that this kernel's Landlock can, but for these paths."""
    abi = landlock_abi()
    on_files = _READ_FILE | _WRITE_FILE
    if abi >= 3:
        on_files |= _TRUNCATE
    denied = on_files | _CHANGE_FOLDER
    if abi >= 9:
        denied |= _CONNECT
    handled = struct.pack("QQQ", denied, _denied_ports(abi, network), _denied_scopes(abi, sockets))
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    devices = [f"/dev/{name}" for name in os.listdir("/dev") if name in _DEVICES or name.startswith("nvidia")]
    _allow(ruleset, readable, _READ_FILE)
    _allow(ruleset, devices, on_files)
    _allow(ruleset, writable, on_files | (_CHANGE_FOLDER & ~_MAKE_DEVICE))
    if denied & _CONNECT:
        _allow(ruleset, [path for path in sockets if path != "@"], _CONNECT)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _denied_ports(abi: int, network: bool) -> int:
    if network or abi < 4:
        return 0
    return _TCP | _UDP if abi >= 10 else _TCP


def _denied_scopes(abi: int, sockets: list[str]) -> int:
    """The ways of reaching processes outside the sandbox that are closed."""
    if abi < 6:
        return 0
    return _SIGNALS if "@" in sockets else _SIGNALS | _ABSTRACT_SOCKETS


def _allow(ruleset: int, paths: list[str], rights: int) -> None:
    """Give these rights at and under each of the paths that exists."""
    for path in paths:
        try:
            handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)  # a link must not open up its target
        except OSError:
            continue
        fitting = rights if os.path.isdir(handle) else rights & ~_CHANGE_FOLDER
        _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", fitting, handle), 0)
        os.close(handle)


def _unshare(kinds: int) -> None:
    """Enter new namespaces. A user who is not root may do so only inside a user namespace, mapped to themselves."""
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
    """Make every mount, outermost first, and then set which of them can be written."""
    # Opened first, since a mount covers what is under it.
    sources = [os.open(origins.get(path, path), os.O_PATH) for path, _ in mounts]
    for (path, access), source in zip(mounts, sources, strict=True):
        is_folder = os.path.isdir(source)
        if not os.path.exists(path):
            _make_mount_point(path, is_folder)
        if access == "none" and is_folder:
            _hide_folder(path, dict(mounts))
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


def _make_mount_point(path: str, is_folder: bool) -> None:
    if is_folder:
        os.makedirs(path, exist_ok=True)
    else:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.mknod(path)


def _hide_folder(path: str, mounted: Container[str]) -> None:
    """Cover a folder with one whose files cannot be opened. If it were empty, git would commit their deletion."""
    names = list(islice(_files_under(path, mounted), _MAX_PLACEHOLDERS))
    _call("mount", "tmpfs", path, "tmpfs", 0, "mode=755")
    for name in names:
        os.makedirs(os.path.dirname(name), exist_ok=True)
        os.mknod(name, stat.S_IFSOCK)


def _files_under(top: str, except_under: Container[str]) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if f"{folder}/{name}" not in except_under]
        paths = [f"{folder}/{name}" for name in files]
        yield from (path for path in paths if path not in except_under)


def _set_flags(path: str, *, add: int = 0, remove: int = 0, recursive: bool = False) -> None:
    flags = struct.pack("QQQQ", add, remove, 0, 0)
    _call("syscall", _MOUNT_SETATTR, -1, path, _AT_RECURSIVE if recursive else 0, flags, len(flags))


def _drop_capabilities() -> None:
    """Give up the powers with which root could look under the mounts, or read the environment of any process."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()
    _call("capget", header, sets)
    kept = sets[1] & _ORDINARY_CAPABILITIES if os.geteuid() == 0 else 0
    _call("capset", header, (ctypes.c_uint32 * 6)(kept, kept))


def _call(name: str, *arguments: object) -> int:
    """Call a function of the C library. Raises OSError if it fails."""
    result = int(getattr(_libc, name)(*map(_for_c, arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def _for_c(argument: object) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    if isinstance(argument, str):
        return os.fsencode(argument)
    return argument
