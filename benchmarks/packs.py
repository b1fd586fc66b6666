"""What it costs to install and update a pack, and to look through a skill's record."""

import subprocess

from benchmarks.server import call
from benchmarks.skills import source
from benchmarks.trial import Figure, benchmark, check


def commit(trial, folder):
    author = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for command in (["init", "--quiet"], ["add", "--all"], [*author, "commit", "--quiet", "--message=A version"]):
        subprocess.run(["git", *command], cwd=folder, env=trial.env, check=True)


def write_pack(folder, count, version):
    """`count` each of skills with code, SKILL.md skills with four more files, and commands."""
    for number in range(count):
        files = {
            f"skills/shout_{number}.py": f"{source(f'shout_{number}')}# {folder}, {version}\n",
            f"skills/topic-{number}/SKILL.md": f"---\ndescription: On topic {number}.\n---\nThis is {version}.\n",
            f"commands/do-{number}.md": f"Do job {number}.\n",
        }
        for page in range(4):
            files[f"skills/topic-{number}/pages/{page}.md"] = f"Page {page} of topic {number}.\n" * 100
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)


@benchmark(Figure("pack add, from git, of 60 skills and 30 prompts", "ms"), Figure("pack update", "ms"), peers=False)
def packs(trial):
    """The update changes every skill."""
    folder = trial.project.parent / "kit"
    write_pack(folder, 30 * trial.scale, "the first version")
    commit(trial, folder)
    added = trial.command("pack", "add", f"file://{folder}", "--yes")
    check("Locked kit" in added.stdout, "the pack was not locked")
    write_pack(folder, 30 * trial.scale, "the second version")
    commit(trial, folder)
    updated = trial.command("pack", "update", "--yes")
    check("+This is the second version." in updated.stdout, "the change was not shown")
    return [added.ms, updated.ms]


@benchmark(Figure("skills log, of 5 versions", "ms"), Figure("skills diff, of 500 lines", "ms"), peers=False)
def skill_record(trial):
    """Each version changes every tenth line."""

    def write_version(version):
        lines = [f"VALUE_{line} = {0 if line % 10 else version}\n" for line in range(500 * trial.scale)]
        return call("write", path="skills/shout.py", content=source("shout") + "".join(lines))

    count = 5 * trial.scale
    trial.work(*map(write_version, range(count)))
    log = trial.command("skills", "log", "shout")
    check(len(log.stdout.splitlines()) > min(count, 50), "a version is missing")
    diff = trial.command("skills", "diff", "shout")
    check(f"+VALUE_10 = {count - 1}" in diff.stdout, "the change was not shown")
    return [log.ms, diff.ms]
