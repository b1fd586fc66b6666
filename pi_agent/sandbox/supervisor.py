"""A small process that starts commands for the agent, and ends them all when the agent goes, even by `kill -9`.

It forks once. The launcher confines itself, so that starting a command costs no more than a plain spawn, and commands
can signal each other. The keeper stays outside their reach, and cleans up if one of them kills the launcher. It
also makes the mounts, which the launcher no longer may. A process can also be a fork of a warm parent: see `forking`.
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
    (_, namespaces, landlock), _ = receive_request(channel)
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


def send_request(channel: socket.socket, request: "tuple[Any, ...]", descriptors: list[int] | None = None) -> None:
    body = marshal.dumps(request)
    header = LENGTH.pack(len(body))
    if descriptors:
        socket.send_fds(channel, [header], descriptors)
        channel.sendall(body)
    else:
        channel.sendall(header + body)


def receive_request(channel: socket.socket) -> "tuple[Any, list[int]]":
    """The next request, and the descriptors that came with it."""
    header, descriptors, _, _ = socket.recv_fds(channel, LENGTH.size, 2)
    if not header:
        raise EOFError
    size = LENGTH.unpack(header)[0]
    body = b""
    while len(body) < size and (part := channel.recv(size - len(body))):
        body += part
    return marshal.loads(body), descriptors


def pipe_for_ended_children() -> int:
    """A descriptor that becomes readable when a child ends."""
    child_ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return child_ended


class Launcher:
    def __init__(self, channel: socket.socket, keeper: socket.socket | None) -> None:
        self.channel = channel
        self.keeper = keeper
        self.running: dict[int, int] = {}  # numbers by pid
        self.groups: dict[int, int] = {}  # pids by number, for as long as the group has members
        self.doomed: list[tuple[float, int, set[int]]] = []
        self.parents: dict[socket.socket, set[int]] = {}  # the numbers of each warm parent's copies
        self.newest_parent: tuple[object, socket.socket] | None = None  # how it was started, and its channel
        self.retired = False

    def serve(self) -> None:
        child_ended = pipe_for_ended_children()
        self.report(0, STARTED, os.getpid())
        try:
            while self.reap() or self.parents or not self.retired:
                timeout = max(0, self.doomed[0][0] - time.monotonic()) if self.doomed else None
                watched: list[Any] = [self.channel, child_ended, *self.parents]
                ready = select.select(watched, [], [], timeout)[0]
                for parent in self.parents.keys() & ready:
                    self.hear(parent)
                if child_ended in ready:
                    os.read(child_ended, 4096)
                if self.channel in ready:
                    self.obey()
                while self.doomed and self.doomed[0][0] <= time.monotonic():
                    _, leader, members = self.doomed.pop(0)
                    _send_signal(_family(leader, members), signal.SIGKILL)
        finally:
            if sys.platform != "linux":  # where orphans cannot be found
                _send_signal({-leader for leader in self.groups.values()}, signal.SIGKILL)

    def obey(self) -> None:
        request, descriptors = receive_request(self.channel)
        match request:
            case ("spawn", number, argv, environment, cwd):
                self.spawn(number, argv, environment, cwd, descriptors)
            case ("fork", number, argv, environment, cwd, arguments):
                self.fork(number, argv, environment, cwd, arguments, descriptors)
            case ("kill", number):
                self.kill(number)
            case ("terminate", number) if number in self.groups:
                _send_signal(_family(self.groups[number], set()), signal.SIGTERM)
            case ("retire",):
                self.retired = True
                self.retire_parent()
        for descriptor in descriptors:
            os.close(descriptor)

    def spawn(self, number: int, argv: list[str], environment: dict[str, str], cwd: str, fds: list[int]) -> None:
        self.update_mounts()
        try:
            pid = _start(argv, environment, cwd, *fds)
        except (OSError, ValueError) as error:
            self.report(number, FAILED, getattr(error, "errno", errno.EINVAL))
        else:
            self.running[pid], self.groups[number] = number, pid
            self.report(number, STARTED, pid)

    def fork(
        self, number: int, argv: list[str], environment: dict[str, str], cwd: str, arguments: list[str], fds: list[int]
    ) -> None:
        """Ask the warm parent for a copy, after starting a parent if none runs with this command and environment."""
        self.update_mounts()
        try:
            if not self.newest_parent or self.newest_parent[0] != (argv, environment):
                self.retire_parent()
                ours, theirs = socket.socketpair()
                with theirs:
                    _start(argv, environment, cwd, theirs.fileno(), fds[1])
                self.parents[ours] = set()
                self.newest_parent = (argv, environment), ours
            parent = self.newest_parent[1]
            send_request(parent, (number, arguments, cwd), fds)
        except (OSError, ValueError) as error:
            self.report(number, FAILED, getattr(error, "errno", errno.EINVAL))
        else:
            self.parents[parent].add(number)

    def hear(self, parent: socket.socket) -> None:
        """Pass on a warm parent's report. If it has gone, so must its copies, whose ends nobody would report."""
        data = b""
        with suppress(ConnectionError):
            data = parent.recv(REPORT.size)
        if data:
            number, kind, value = REPORT.unpack(data)
            if kind == STARTED:
                self.groups[number] = value
            else:
                self.parents[parent].discard(number)
            self.report(number, kind, value)
            return
        if self.newest_parent and self.newest_parent[1] is parent:
            self.newest_parent = None
        parent.close()
        for number in self.parents.pop(parent):
            self.kill(number)
            self.report(number, EXITED, -signal.SIGKILL)

    def retire_parent(self) -> None:
        """It ends once its copies have."""
        if self.newest_parent:
            with suppress(OSError):
                self.newest_parent[1].shutdown(socket.SHUT_WR)
            self.newest_parent = None

    def kill(self, number: int) -> None:
        if leader := self.groups.get(number):
            members = _family(leader, set())
            _send_signal(members, signal.SIGTERM)
            self.doomed.append((time.monotonic() + GRACE, leader, members))

    def update_mounts(self) -> None:
        if self.keeper:
            self.keeper.send(b".")
            self.keeper.recv(1)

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


def _start(argv: list[str], environment: dict[str, str], cwd: str, stdin: int, output: int) -> int:
    """Not posix_spawn, which cannot start a session in the Pythons that conda and uv install."""
    process = subprocess.Popen(
        argv, stdin=stdin, stdout=output, stderr=output, env=environment, cwd=cwd, start_new_session=True
    )
    process.returncode = 0  # `reap` waits for it, so subprocess must not
    return process.pid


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
