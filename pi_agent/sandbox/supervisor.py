"""A small process that starts commands for the agent, and ends them all when the agent goes, even by `kill -9`.

It forks once. The launcher confines itself, so that starting a command costs no more than a plain spawn, and commands
can signal each other. The keeper stays outside their reach, and cleans up if one of them kills the launcher. It
also makes the mounts, which the launcher no longer may.
Standard library only: it runs without site-packages.
"""

import _thread
import errno
import marshal
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from typing import Any

    from pi_agent.core.messages import Json

LENGTH = struct.Struct("I")  # precedes each request, which is a marshalled tuple
REPORT = struct.Struct("iii")  # a process's number, one of the kinds below, and its pid, errno or exit code
STARTED, FAILED, EXITED = range(3)
GRACE = 0.2  # seconds from TERM to KILL, in which git can remove its lock


def main() -> None:
    channel = socket.socket(fileno=0)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # `pkill python` is meant for something else
    _adopt_orphans()
    (_, namespaces, landlock), _ = _receive(channel)
    cover = _prepare_mounts(namespaces, landlock)
    to_keeper, to_launcher = socket.socketpair()
    if launcher := os.fork():
        channel.close()
        to_keeper.close()
        if cover:
            _thread.start_new_thread(_keep_covering, (cover, to_launcher))
        os.waitpid(launcher, os.WUNTRACED)
    else:
        to_launcher.close()
        _adopt_orphans()
        if landlock:
            from pi_agent.sandbox.linux import confine

            confine(**landlock)
        with suppress(EOFError, ConnectionError):
            Launcher(channel, to_keeper if cover else None).serve()
    while _send_signal(_descendants(), signal.SIGKILL):
        time.sleep(0.001)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def _prepare_mounts(namespaces: "Json | None", landlock: "Json") -> Callable[[], None] | None:
    """Returns what brings the mounts up to date before a command, if they need that."""
    if not namespaces:
        return None
    from pi_agent.sandbox.linux import enter_namespaces
    from pi_agent.sandbox.neighbours import Neighbours

    enter_namespaces(**namespaces)
    return None if namespaces["sealed"] else Neighbours(landlock["writable"]).cover


def _keep_covering(cover: Callable[[], None], launcher: socket.socket) -> None:
    with launcher, suppress(ConnectionError):
        while launcher.recv(1):
            cover()
            launcher.send(b".")


def _receive(channel: socket.socket) -> "tuple[Any, list[int]]":
    """The next request, and the descriptors that came with it."""
    header, descriptors, _, _ = socket.recv_fds(channel, LENGTH.size, 2)
    if not header:
        raise EOFError
    size = LENGTH.unpack(header)[0]
    body = b""
    while len(body) < size and (part := channel.recv(size - len(body))):
        body += part
    return marshal.loads(body), descriptors


class Launcher:
    def __init__(self, channel: socket.socket, keeper: socket.socket | None) -> None:
        self.channel = channel
        self.keeper = keeper
        self.running: dict[int, int] = {}  # numbers by pid
        self.groups: dict[int, int] = {}  # pids by number, for as long as the group has members
        self.doomed: list[tuple[float, int, set[int]]] = []
        self.retired = False

    def serve(self) -> None:
        child_ended, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.report(0, STARTED, os.getpid())
        try:
            while self.reap() or not self.retired:
                timeout = max(0, self.doomed[0][0] - time.monotonic()) if self.doomed else None
                ready = select.select([self.channel.fileno(), child_ended], [], [], timeout)[0]
                if child_ended in ready:
                    os.read(child_ended, 4096)
                if self.channel.fileno() in ready:
                    self.obey()
                while self.doomed and self.doomed[0][0] <= time.monotonic():
                    _, leader, members = self.doomed.pop(0)
                    _send_signal(_family(leader, members), signal.SIGKILL)
        finally:
            if sys.platform != "linux":  # where orphans cannot be found
                _send_signal({-leader for leader in self.groups.values()}, signal.SIGKILL)

    def obey(self) -> None:
        request, descriptors = _receive(self.channel)
        match request:
            case ("spawn", number, argv, environment, cwd):
                self.spawn(number, argv, environment, cwd, descriptors)
            case ("kill", number) if leader := self.groups.get(number):
                members = _family(leader, set())
                _send_signal(members, signal.SIGTERM)
                self.doomed.append((time.monotonic() + GRACE, leader, members))
            case ("retire",):
                self.retired = True

    def spawn(self, number: int, argv: list[str], environment: dict[str, str], cwd: str, fds: list[int]) -> None:
        stdin, output = fds
        if self.keeper:
            self.keeper.send(b".")
            self.keeper.recv(1)
        try:  # not posix_spawn, which cannot start a session in the Pythons that conda and uv install
            process = subprocess.Popen(
                argv, stdin=stdin, stdout=output, stderr=output, env=environment, cwd=cwd, start_new_session=True
            )
            pid, process.returncode = process.pid, 0  # `reap` waits for it, so subprocess must not
        except (OSError, ValueError) as error:
            self.report(number, FAILED, getattr(error, "errno", errno.EINVAL))
        else:
            self.running[pid], self.groups[number] = number, pid
            self.report(number, STARTED, pid)
        for fd in fds:
            os.close(fd)

    def reap(self) -> bool:
        """Report the processes that have ended. Returns whether any child is left."""
        has_children = False
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if number := self.running.pop(ended[0], None):
                    self.report(number, EXITED, os.waitstatus_to_exitcode(ended[1]))
            has_children = True
        self.groups = {number: pid for number, pid in self.groups.items() if _send_signal({-pid}, 0)}
        return has_children or bool(self.groups)

    def report(self, number: int, kind: int, value: int) -> None:
        self.channel.sendall(REPORT.pack(number, kind, value))


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        from pi_agent.sandbox.linux import adopt_orphans

        adopt_orphans()


def _family(leader: int, known: set[int]) -> set[int]:
    """A command's whole session, and whatever its members started, even if that left the session."""
    if sys.platform != "linux":
        return {-leader}
    table = _process_table()
    members = {pid for pid in _below({os.getpid()}, table) if table[pid][1] == leader or pid in known}
    return members | _below(members, table)


def _descendants() -> set[int]:
    return _below({os.getpid()}, _process_table()) if sys.platform == "linux" else set()


def _below(parents: set[int], table: dict[int, tuple[int, int]]) -> set[int]:
    found: set[int] = set()
    while parents := {pid for pid in table if table[pid][0] in parents} - found:
        found |= parents
    return found


def _process_table() -> dict[int, tuple[int, int]]:
    """Each process's parent and session."""
    table = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
            table[int(pid)] = (int(fields[1]), int(fields[3]))
    return table


def _send_signal(pids: set[int], number: int) -> bool:
    """Returns whether any process got it."""
    delivered = False
    for pid in sorted(pids):  # parents first, so that a shell does not go on to its next command
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            delivered = True
    return delivered
