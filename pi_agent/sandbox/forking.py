"""The loop of a warm parent: a program that has done its imports, and forks a copy of itself for each request.

A supervisor starts the parent in its sandbox, passes requests on to it, and ends the copies as it does any process.
The parent starts no thread, and never sees what a copy is told.
"""

import gc
import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

from pi_agent.sandbox.channel import EXITED, FAILED, REPORT, STARTED, pipe_for_ended_children, receive_request


class WarmParent:
    """Forks on request. `prepare` gets each request's arguments first, to load what the copies should share."""

    def __init__(self, prepare: Callable[[list[str]], None]) -> None:
        self._prepare = prepare
        self._channel = socket.socket(fileno=os.dup(0))
        self._running: dict[int, int] = {}  # numbers by pid

    def fork_on_request(self) -> list[str]:
        """Serve requests until there are no more. It returns only in a copy, with the arguments of its request."""
        child_ended = pipe_for_ended_children()
        with suppress(EOFError, ConnectionError):
            while True:
                ready = select.select([self._channel.fileno(), child_ended], [], [])[0]
                if child_ended in ready:
                    os.read(child_ended, 4096)
                    self._reap(os.WNOHANG)
                if self._channel.fileno() in ready:
                    arguments = self._fork()
                    if arguments is not None:
                        os.close(child_ended)
                        return arguments
        with suppress(ConnectionError):
            self._reap(0)  # it takes no more requests, but its copies run on
        os._exit(0)

    def _fork(self) -> list[str] | None:
        """Take one request, and fork. The copy gets the request's arguments, and the parent gets None."""
        (number, arguments, cwd), descriptors = receive_request(self._channel)
        self._prepare(arguments)
        gc.freeze()  # a collection would write to every object, and so copy every page
        try:
            os.chdir(cwd)
            pid = os.fork()
        except OSError as error:
            self._report(number, FAILED, error.errno or 0)
        else:
            if not pid:
                self._become_a_copy(number, *descriptors)
                return list(arguments)
            self._running[pid] = number
        for descriptor in descriptors:
            os.close(descriptor)
        return None

    def _become_a_copy(self, number: int, stdin: int, output: int) -> None:
        """Leave this process as a spawn would have made it."""
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(signal.set_wakeup_fd(-1))
        for source, target in ((stdin, 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        os.close(stdin)
        os.close(output)
        self._report(number, STARTED, os.getpid())  # only now can it be ended by its session
        self._channel.close()

    def _reap(self, options: int) -> None:
        """Report the copies that have ended. `options` are those of `os.waitpid`."""
        while self._running:
            pid, status = os.waitpid(-1, options)
            if not pid:
                return
            self._report(self._running.pop(pid), EXITED, os.waitstatus_to_exitcode(status))

    def _report(self, number: int, kind: int, value: int) -> None:
        self._channel.sendall(REPORT.pack(number, kind, value))
