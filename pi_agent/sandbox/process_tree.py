"""Finds and signals all that a command has started. It runs in the supervisor: standard library only.

Only Linux lists processes in /proc. Elsewhere a command's process group, as a negative pid, stands for them.
"""

import os
import sys
from contextlib import suppress


def family(leader: int, known: set[int]) -> set[int]:
    """A command's session, the `known` pids that still run, and whatever those started, even in another session."""
    if sys.platform != "linux":
        return {-leader}
    parents, sessions = _read_processes()
    members = {pid for pid in _below({os.getpid()}, parents) if sessions[pid] == leader or pid in known}
    return members | _below(members, parents)


def descendants() -> set[int]:
    """Every process below this one."""
    if sys.platform != "linux":
        return set()
    parents, _ = _read_processes()
    return _below({os.getpid()}, parents)


def send_signal(pids: set[int], number: int) -> bool:
    """Signal these processes. Returns whether any of them got it."""
    delivered = False
    for pid in sorted(pids):  # parents first, so that a shell does not go on to its next command
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            delivered = True
    return delivered


def _below(ancestors: set[int], parents: dict[int, int]) -> set[int]:
    found: set[int] = set()
    generation = ancestors
    while generation:
        generation = {pid for pid, parent in parents.items() if parent in generation} - found
        found |= generation
    return found


def _read_processes() -> tuple[dict[int, int], dict[int, int]]:
    """By pid, each process's parent, and each process's session."""
    parents = {}
    sessions = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()  # what follows the program's name
            sessions[int(pid)] = int(fields[3])
            parents[int(pid)] = int(fields[1])
    return parents, sessions
