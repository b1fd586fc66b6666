"""Does the command's imports once, which are most of what a short run costs, and forks for each `relay.py`.

A fork takes over the relay's arguments, environment, folder and streams, and runs the installed script from its first
line. So all is real but the imports. `pytest --fresh-commands` does without this.

Usage: python -P warm_command.py SCRIPT, with a socket as stdin. It ends when that closes.
"""

import atexit
import gc
import marshal
import os
import pkgutil
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module

import pi_agent

PROGRAMS = ("__main__", "python_hook")  # importing one of these would run it
IMPORTED_ON_FIRST_USE = ["anthropic.types", "anyio._backends._asyncio", "encodings.idna", "httpcore2", "yaml"]


def import_everything():
    gc.disable()
    ours = [module.name for module in pkgutil.walk_packages(pi_agent.__path__, "pi_agent.")]
    for name in [*ours, *IMPORTED_ON_FIRST_USE]:
        if not name.endswith(PROGRAMS):
            import_module(name)
    gc.freeze()
    gc.enable()


def fork_on_request():
    """Returns only in a fork, with the relay's connection and its three streams."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that nobody need wait for the forks
    with socket.socket(fileno=os.dup(0)) as channel:
        while descriptors := socket.recv_fds(channel, 1, 4)[1]:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return socket.socket(fileno=descriptors[0]), descriptors[1:]
            for descriptor in descriptors:
                os.close(descriptor)
    os._exit(0)


def watch(pid, relay):
    """Tell the relay the command's exit code. If the relay is killed first, so is the command."""

    def kill_with_relay():
        relay.recv(1)
        os.kill(pid, signal.SIGKILL)

    os.closerange(0, 3)
    threading.Thread(target=kill_with_relay).start()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(ConnectionError):
        relay.sendall(b"%d" % code)
    os._exit(0)


def run(executable, arguments, variables, cwd, umask):
    """Run the script, and end as Python would, but for taking each module apart."""
    sys.argv = [executable, *arguments]
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(cwd)
    os.umask(umask)
    code = 0
    try:
        runpy.run_path(executable, run_name="__main__")
    except SystemExit as exit:
        code = exit.code or 0
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def main():
    import_everything()
    relay, streams = fork_on_request()
    with relay.makefile("rb") as incoming:
        request = marshal.load(incoming)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if pid := os.fork():
        watch(pid, relay)
    relay.close()
    run(sys.argv[1], *request)


main()
