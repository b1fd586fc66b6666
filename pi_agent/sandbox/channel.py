"""How the agent, a supervisor and a warm parent talk: requests go one way, and reports come back.

It runs in the supervisor: standard library only.
"""

import marshal
import os
import signal
import socket
import struct

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from typing import Any

LENGTH = struct.Struct("I")  # precedes each request, which is a marshalled tuple
REPORT = struct.Struct("iii")  # a process's number, one of the kinds below, and its pid, errno or exit code
STARTED = 0
FAILED = 1
EXITED = 2
GRACE = 0.2  # seconds from TERM to KILL, in which git can remove its lock


def send_request(channel: socket.socket, request: "tuple[Any, ...]", descriptors: list[int] | None = None) -> None:
    """Send a request, with any descriptors that a new process should get."""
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
    while len(body) < size:
        part = channel.recv(size - len(body))
        if not part:
            break
        body += part
    return marshal.loads(body), descriptors


def pipe_for_ended_children() -> int:
    """A descriptor that becomes readable when a child ends."""
    child_ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return child_ended
