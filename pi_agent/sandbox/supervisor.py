"""A small process that starts commands for the agent, and ends them all when the agent goes, even by `kill -9`.

It forks once. The spawner confines itself, so that starting a command costs no more than a plain spawn, and commands
can signal each other. The keeper stays outside their reach, and cleans up if one of them kills the spawner. It
also makes the mounts, which the spawner no longer may. A process can also be a fork of a warm parent: see `forking`.
Standard library only: it runs without site-packages.
"""

import _thread
import errno
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from pi_agent.sandbox.channel import (
    EXITED,
    FAILED,
    GRACE,
    REPORT,
    STARTED,
    pipe_for_ended_children,
    receive_request,
    send_request,
)
from pi_agent.sandbox.process_tree import descendants, family, send_signal

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from typing import Any

    from pi_agent.core.messages import Json


def main() -> None:
    """Take the first request, which describes the sandbox, and then split into the keeper and the spawner."""
    channel = socket.socket(fileno=0)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # `pkill python` is meant for something else
    _adopt_orphans()
    (_, namespaces, landlock), _ = receive_request(channel)
    cover = _prepare_mounts(namespaces, landlock)
    to_keeper, to_spawner = socket.socketpair()
    spawner = os.fork()
    if spawner:  # this is the keeper
        channel.close()
        to_keeper.close()
        if cover:
            _thread.start_new_thread(_keep_covering, (cover, to_spawner))
        os.waitpid(spawner, os.WUNTRACED)
    else:
        to_spawner.close()
        _adopt_orphans()
        if landlock:
            from pi_agent.sandbox.linux import confine

            confine(**landlock)
        with suppress(EOFError, ConnectionError):
            Spawner(channel, to_keeper if cover else None).serve()
    _kill_descendants()
    os._exit(0)


def _kill_descendants() -> None:
    """Repeat until none is left, since one may fork while it is being killed."""
    while send_signal(descendants(), signal.SIGKILL):
        time.sleep(0.001)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _prepare_mounts(namespaces: "Json | None", landlock: "Json") -> Callable[[], None] | None:
    """Enter the namespaces. Returns what brings their mounts up to date before a command, if they need that."""
    if not namespaces:
        return None
    from pi_agent.sandbox.linux import enter_namespaces
    from pi_agent.sandbox.neighbours import Neighbours

    enter_namespaces(**namespaces)
    if namespaces["sealed"]:  # all of it is read-only already
        return None
    return Neighbours(landlock["writable"]).cover


def _keep_covering(cover: Callable[[], None], spawner: socket.socket) -> None:
    """In the keeper: update the mounts each time that the spawner asks."""
    with spawner, suppress(ConnectionError):
        while spawner.recv(1):
            cover()
            spawner.send(b".")


class Spawner:
    """Starts and ends processes as the agent asks. The agent knows each by a number that it has chosen."""

    def __init__(self, channel: socket.socket, keeper: socket.socket | None) -> None:
        self.channel = channel
        self.keeper = keeper
        self.running: dict[int, int] = {}  # numbers by pid
        self.groups: dict[int, int] = {}  # pids by number, for as long as the group has members
        self.to_kill: list[tuple[float, int, set[int]]] = []  # when to send KILL, to which group, and its members
        self.parents: dict[socket.socket, set[int]] = {}  # the numbers of each warm parent's copies
        self.newest_parent: tuple[object, socket.socket] | None = None  # how it was started, and its channel
        self.retired = False  # it gets no new work, and ends with its last process

    def serve(self) -> None:
        """Run until the agent's channel closes, or until it is retired and nothing that it started is left."""
        child_ended = pipe_for_ended_children()
        self.report(0, STARTED, os.getpid())
        try:
            while self.reap() or self.parents or not self.retired:
                watched: list[Any] = [self.channel, child_ended, *self.parents]
                ready = select.select(watched, [], [], self.seconds_to_next_kill())[0]
                for parent in self.parents.keys() & ready:
                    self.pass_on_report(parent)
                if child_ended in ready:
                    os.read(child_ended, 4096)
                if self.channel in ready:
                    self.carry_out_request()
                self.kill_overdue()
        finally:
            if sys.platform != "linux":  # where orphans cannot be found
                send_signal({-leader for leader in self.groups.values()}, signal.SIGKILL)

    def carry_out_request(self) -> None:
        request, descriptors = receive_request(self.channel)
        match request:
            case ("spawn", number, argv, environment, cwd):
                self.spawn(number, argv, environment, cwd, descriptors)
            case ("fork", number, argv, environment, cwd, arguments):
                self.fork(number, argv, environment, cwd, arguments, descriptors)
            case ("kill", number):
                self.kill(number)
            case ("terminate", number) if number in self.groups:
                send_signal(family(self.groups[number], set()), signal.SIGTERM)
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
            self.running[pid] = number
            self.groups[number] = pid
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

    def pass_on_report(self, parent: socket.socket) -> None:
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
        """Send the newest warm parent no more requests. It ends once its copies have."""
        if self.newest_parent:
            with suppress(OSError):
                self.newest_parent[1].shutdown(socket.SHUT_WR)
            self.newest_parent = None

    def kill(self, number: int) -> None:
        """Send TERM to a process and all that it started. KILL follows after a moment."""
        leader = self.groups.get(number)
        if leader:
            members = family(leader, set())
            send_signal(members, signal.SIGTERM)
            self.to_kill.append((time.monotonic() + GRACE, leader, members))

    def seconds_to_next_kill(self) -> float | None:
        if not self.to_kill:
            return None
        due, _, _ = self.to_kill[0]
        return max(0, due - time.monotonic())

    def kill_overdue(self) -> None:
        while self.seconds_to_next_kill() == 0:
            _, leader, members = self.to_kill.pop(0)
            send_signal(family(leader, members), signal.SIGKILL)

    def update_mounts(self) -> None:
        """Have the keeper cover what has appeared since the last command, and wait for that."""
        if self.keeper:
            self.keeper.send(b".")
            self.keeper.recv(1)

    def reap(self) -> bool:
        """Report the processes that have ended. Returns whether any child is left."""
        has_children = False
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    break
                if pid in self.running:
                    self.report(self.running.pop(pid), EXITED, os.waitstatus_to_exitcode(status))
            has_children = True
        self.groups = {number: pid for number, pid in self.groups.items() if send_signal({-pid}, 0)}
        return has_children or bool(self.groups)

    def report(self, number: int, kind: int, value: int) -> None:
        self.channel.sendall(REPORT.pack(number, kind, value))


def _start(argv: list[str], environment: dict[str, str], cwd: str, stdin: int, output: int) -> int:
    """Start a process in a session of its own, and return its pid."""
    # Not posix_spawn, which cannot start a session in the Pythons that conda and uv install.
    process = subprocess.Popen(
        argv, stdin=stdin, stdout=output, stderr=output, env=environment, cwd=cwd, start_new_session=True
    )
    process.returncode = 0  # `reap` waits for it, so subprocess must not
    return process.pid


def _adopt_orphans() -> None:
    """Become the parent of processes whose own parent ends, so that they can still be found."""
    if sys.platform == "linux":
        from pi_agent.sandbox.linux import adopt_orphans

        adopt_orphans()
