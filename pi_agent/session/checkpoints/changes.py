"""Works out what turns the project from one checkpoint into another, and what must be left as it is."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from pi_agent.session.checkpoints import listing
from pi_agent.session.checkpoints.listing import Listing, Stored, folders_above, is_folder, shown
from pi_agent.session.checkpoints.repositories import is_config, is_hook, repository_of_rules

OTHER = "changed by someone else"
UNCLEAR = "unclear who changed it"
ELSEWHERE = "differs between the two worktrees"
LATE = "changed while you were asked"
UNTICKED = "unticked"
_REASONS = {
    listing.LARGE: "too large to store",
    listing.CROWDED: "ignored, and too large to store",
    listing.REBUILDABLE: "can be rebuilt",
    listing.SPECIAL: "not a file that can be read",
}
_SILENT = (listing.QUIET, listing.COMMITS)


@dataclass(frozen=True)
class Change:
    """A path that differs between the present and a checkpoint.

    Attributes:
        kept: Why a restore leaves it alone, if it does.
        remark: A doubt that the user should know of, if it is restored.
    """

    path: bytes
    now: Stored | None
    then: Stored | None
    kept: str = ""
    remark: str = ""

    @property
    def verb(self) -> str:
        """The word that stands before it in a list of changes."""
        if not self.kept:
            return self.effect
        was_never_stored = self.then and not self.then.mode
        return "lost" if was_never_stored and not self.now else "keep"

    @property
    def effect(self) -> str:
        """What a restore does to the path, unless it is kept."""
        if not self.then:
            return "delete"
        return "revert" if self.now else "create"

    @property
    def name(self) -> str:
        if is_folder(self.then or self.now):
            return f"{shown(self.path)}/"
        return shown(self.path)

    @property
    def explained(self) -> str:
        """The name, with the reason or the remark."""
        note = self.kept or self.remark
        if self.kept and not self.now:
            note = f"gone; {note}"
        return f"{self.name} ({note})" if note else self.name

    def __str__(self) -> str:
        return f"{self.verb:6} {self.explained}"


def plan(now: Listing, then: Listing, keep: Mapping[bytes, str], pinned: Collection[bytes] = ()) -> list[Change]:
    """The changes that turn `now` into `then`, with a folder before its content.

    `keep` gives a reason for each path that must stay as it is. Whatever either checkpoint left out stays too, unless
    it is `pinned`.
    """
    skipped = {path for items in (now, then) for path, item in items.items() if not item.mode}
    changes = {}
    for path in sorted(path for path in now.keys() | then.keys() if now.get(path) != then.get(path)):
        change = Change(path, now.get(path), then.get(path))
        if path not in pinned and not _is_covered(path, skipped, now, then):
            continue
        if _is_made_by_git_init(change, then):
            continue
        if path in skipped:
            reason = _why_skipped(change)
            if reason:
                changes[path] = replace(change, kept=reason)
        elif is_config(path) and not change.then and path.endswith(b"/config"):
            changes[path] = replace(change, kept="of a new repository, which stays")
        else:
            changes[path] = replace(change, kept=keep.get(path, ""))
    _keep_occupied_folders(changes, now)
    _settle_parents(changes)
    return list(changes.values())


def uncovered(now: Listing, then: Listing) -> list[str]:
    """What neither checkpoint looked into, so that nobody knows whether it changed."""
    blind = (listing.CROWDED, listing.REBUILDABLE)
    paths = [path for path, item in now.items() if item.reason in blind and then.get(path) == item]
    paths.sort(key=lambda path: (now[path].reason, path))
    return [f"{shown(path)} ({_REASONS[now[path].reason]})" for path in paths]


def _is_covered(path: bytes, skipped: set[bytes], now: Listing, then: Listing) -> bool:
    """Whether both checkpoints looked into the folder that holds this path."""
    above = folders_above(path)
    if path.startswith(b"../"):  # the settings of a linked work tree's repository
        return above[0] in now and above[0] in then
    return skipped.isdisjoint(above)


def _is_made_by_git_init(change: Change, then: Listing) -> bool:
    """Whether a new path is part of a new repository, and so stays with it.

    The folder of hooks is one, as it holds samples that no checkpoint lists.
    """
    if change.then:
        return False
    repository = repository_of_rules(change.path)
    if repository:
        return repository not in then
    return is_folder(change.now) and is_hook(change.path) and change.path.endswith(b"/hooks")


def _why_skipped(change: Change) -> str:
    """Why a path was not stored, in words. Empty if it is not worth naming."""
    reasons = [item.reason for item in (change.now, change.then) if item and not item.mode]
    if any(reason in _SILENT for reason in reasons):
        return ""
    return _REASONS.get(reasons[0], "not stored then")


def _keep_occupied_folders(changes: dict[bytes, Change], now: Listing) -> None:
    """Keep each folder that holds something that stays."""
    staying = [path for path, item in now.items() if not item.mode]
    staying += [path for path, change in changes.items() if change.kept and change.now]
    for folder in {folder for path in staying for folder in folders_above(path)}:
        change = changes.get(folder)
        if change and not change.kept and not is_folder(change.then):
            changes[folder] = replace(change, kept="it holds something that stays")


def _settle_parents(changes: dict[bytes, Change]) -> None:
    """Bring back the folders of each file that comes back, or keep the file if something is in their place."""
    for path, change in changes.items():
        if change.kept or not change.then:
            continue
        above = [changes[folder] for folder in folders_above(path) if folder in changes]
        missing = [parent for parent in above if parent.kept and not is_folder(parent.now)]
        blocker = next((parent for parent in missing if parent.now and parent.now.mode), None)
        if blocker:
            changes[path] = replace(change, kept=f"{shown(blocker.path)} is in the way")
            continue
        for parent in missing:
            if is_folder(parent.then) and not parent.now:
                changes[parent.path] = replace(parent, kept="")
