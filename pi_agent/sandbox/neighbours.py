"""Makes the files around the writable folders read-only, as Landlock does not protect their modes and times.

One read-only mount of everything would be simpler. But each writable place would then need a mount of its own, and
no hard link or rename crosses a mount: uv and pnpm would copy every package. So the way down to each writable place
stays as it is, and all that branches off it is covered. It runs in the supervisor: standard library only.
"""

import os
from contextlib import suppress

from pi_agent.sandbox.linux import mount_read_only

MAX_ENTRIES = 2_000  # in one folder
_SYSTEM = ("/proc", "/sys", "/dev")


class Neighbours:
    """The entries of each folder above a writable place, other than those that lead to one."""

    def __init__(self, writable: list[str]) -> None:
        above = set()
        for place in writable:
            while place != "/":
                place = os.path.dirname(place)
                above.add(place)
        self._open = {*above, *writable, *_SYSTEM}
        exempt = tuple(place.rstrip("/") + "/" for place in (*writable, *_SYSTEM))
        # By folder, its modification time when it was last covered.
        self._times = {folder: 0 for folder in above if not f"{folder}/".startswith(exempt)}

    def cover(self) -> None:
        """Cover whatever has appeared or been replaced since the last call."""
        for folder, known in self._times.items():
            with suppress(OSError):
                changed = os.stat(folder).st_mtime_ns
                if changed != known:
                    self._times[folder] = changed
                    self._cover_entries(folder)

    def _cover_entries(self, folder: str) -> None:
        entries = [entry for entry in os.scandir(folder) if entry.path not in self._open and not entry.is_symlink()]
        entries.sort(key=lambda entry: not entry.is_dir())
        for entry in entries[:MAX_ENTRIES]:
            with suppress(OSError):  # it is gone, or is not ours to look at
                if not os.statvfs(entry.path).f_flag & os.ST_RDONLY:
                    mount_read_only(entry.path)
