"""The cache stays within its caps, and `pi-agent clean` frees all that nothing needs and nothing else."""

import asyncio
import os
import shutil
import socket
import time

from pi_agent import Agent, ScriptedModel
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.cache import cleaning
from pi_agent.extensions.cache.cleaning import DAY, MB, Cap, clean_cache
from tests.support import call
from tests.support.skills import put, skill
from tests.support.wheels import index_of

NEEDS_TINY = '# /// script\n# dependencies = ["tiny"]\n# ///\nimport tiny\n' + skill("return tiny.VERSION")


def disk_use(folder):
    return sum({file.stat().st_ino: file.stat().st_size for file in folder.rglob("*") if file.is_file()}.values())


def age(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


def test_a_hundred_versions_store_each_file_once(paths):
    weights = os.urandom(2 * MB)
    for number in range(100):
        folder = Bundle("big", {"skill.py": b"%d" % number, "weights.bin": weights}).snapshot(paths.snapshots)
        assert (folder / "weights.bin").read_bytes() == weights
    used = disk_use(paths.cache)
    assert used < 2.1 * MB
    assert clean_cache(paths, everything=True) == used and disk_use(paths.cache) == 0


def test_a_changed_snapshot_does_not_reach_the_next(paths):
    first = Bundle("a", {"skill.py": b"1", "helper.py": b"good"}).snapshot(paths.snapshots)
    (first / "helper.py").chmod(0o644)
    (first / "helper.py").write_text("bad")
    second = Bundle("a", {"skill.py": b"2", "helper.py": b"good"}).snapshot(paths.snapshots)
    assert (second / "helper.py").read_text() == "good"


def test_old_versions_go_at_the_cap_while_the_agent_runs(paths, project, monkeypatch):
    monkeypatch.setitem(cleaning.CAPS, "skills", Cap(150_000, DAY))

    async def main():
        async with Agent.open(cwd=project, model=ScriptedModel(), store=False) as agent:
            for number in range(6):
                source = skill(f"return {number}") + "#" * 100_000
                await agent.call_tool("write", path="skills/probe.py", content=source)
            assert disk_use(paths.cache) < 350_000
            return await agent.call_tool("probe")

    assert asyncio.run(main()).content[0].text == "5"


def test_each_kind_ages_out_and_user_data_stays(paths):
    old = ["output/a.txt", "pasted/a.png", "seen/a", "packages/a", "mcp/uv_cache_dir", "packages/.0123456789abcdef"]
    kept = ["output/b.txt", "pasted/b.png", "seen/b", "packages/b", "mcp/npm_config_cache/_npx/memory.json"]
    put(paths.cache, dict.fromkeys([*old, *kept], "x"))
    put(paths.home, {"trash/a/skill.py": "x", "packs/a/skills/a.py": "x"})
    for path in [*(paths.cache / name for name in [*old, kept[-1]]), paths.home / "trash/a", paths.home / "packs/a"]:
        age(path, 100)
    assert clean_cache(paths, everything=False) == len(old)
    assert all((paths.cache / name).exists() for name in kept)
    assert clean_cache(paths, everything=True) == 3
    assert [disk_use(paths.home / folder) for folder in ("cache", "trash", "packs")] == [2, 1, 1]


def test_clean_keeps_the_last_good_version_its_packages_and_the_approved_text(pi, project, paths, scratch):
    index = index_of(scratch, {("tiny", "1"): "VERSION = 'one'"})
    put(project, {"skills/probe.py": NEEDS_TINY})
    pi("trust", "--yes")
    assert pi("skills", "run", "probe", env=index).stdout == "one\n"
    shutil.rmtree(scratch / "wheels")
    put(project, {"skills/probe.py": NEEDS_TINY + "broken(\n"})
    pi("trust", "--yes")
    put(paths.cache, {"output/old.txt": "x" * 2 * MB})
    assert pi("clean").stdout == "Freed 2 MB: 2 MB in the cache, and 0 bytes in checkpoints.\n"
    assert pi("skills", "run", "probe", env=index).stdout == "one\n"
    put(project, {"skills/probe.py": NEEDS_TINY + "mended = 1\n"})
    assert "-broken(\n+mended = 1" in pi("trust", "--yes").stdout
    shutil.rmtree(project)
    clean_cache(paths, everything=True)
    assert disk_use(paths.cache) == 0


def test_clean_spares_what_a_running_agent_uses(pi, server, project, paths):
    def clean_meanwhile(_):
        for record in paths.snapshots.glob("*.last-good"):  # as if another agent had moved on to a newer version
            record.unlink()
        clean_cache(paths, everything=True)
        return [call("probe", late=True), call("bash", command=f"cat {paths.cache}/output/* | wc -l")]

    source = skill("return __import__('helper').WORD if late else 'early'", parameters="late: bool")
    put(project, {"skills/probe/skill.py": source, "skills/probe/helper.py": "WORD = 'late'"})
    server.script([call("probe", late=False), call("bash", command="seq 50000")], clean_meanwhile, "Done.")
    assert pi("--trust", "-p", "Go").returncode == 0
    assert [result.text.strip() for result in server.results()] == ["late", "50000"]
    clean_cache(paths, everything=True)
    assert disk_use(paths.cache) == 0


def test_what_a_killed_install_left_is_removed(pi, project, paths):
    put(project, {"skills/probe.py": NEEDS_TINY})
    pi("trust", "--yes")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        index = f"http://127.0.0.1:{silent.getsockname()[1]}"
        only_this = {"UV_DEFAULT_INDEX": index, "UV_INDEX_URL": None, "UV_INDEX": None}
        install = pi.start("skills", "run", "probe", env=only_this)
        with silent.accept()[0]:
            clean_cache(paths, everything=True)
            [draft] = (paths.cache / "packages").iterdir()
            install.kill()
            install.wait()
    assert draft.exists() and clean_cache(paths, everything=True) > 0
    assert not os.listdir(paths.cache / "packages") and not os.listdir(paths.cache / "running")


def test_a_damaged_record_keeps_every_version_and_is_named(pi, paths):
    put(paths.home, {"trust/a.toml": "[", "cache/skills/a/skill.py": "x", "cache/pasted/a.png": "x"})
    for name in ("skills/a", "pasted/a.png"):
        age(paths.cache / name, 100)
    assert clean_cache(paths, everything=False) == 1
    result = pi("clean")
    assert result.returncode == 1 and "trust/a.toml is not valid TOML" in result.stderr
    assert (paths.snapshots / "a/skill.py").exists()
