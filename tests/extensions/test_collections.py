"""Large collections: their commands and agents, and a prompt that stays small. The model is scripted."""

import asyncio
import re

from pi_agent.extensions.packs.contents import PackFolder
from pi_agent.extensions.packs.layout import lay_out
from pi_agent.extensions.skills import catalog
from pi_agent.providers.scripted import call as scripted_call
from tests.extensions.test_packs import DOCUMENT, commit, files_under, locked, ok, stored
from tests.promises.conftest import old, old_executable, old_warm, release  # noqa: F401
from tests.support import call
from tests.support.agents import open_bench
from tests.support.skills import put

REVIEWER = "---\nname: careful-reviewer\ndescription: Finds bugs.\ntools: Read, Glob\nmodel: opus\n---\nLook twice.\n"


def many_skills(count):
    return {f"skills/s{n:03}/SKILL.md": DOCUMENT.format(f"topic{n:03} {'at length ' * 20}") for n in range(count)}


def test_commands_and_agents_are_taken_and_all_else_is_named(scratch):
    taken = {
        "plugins/a/skills/one/SKILL.md": "skills/one",
        "plugins/a/commands/check.md": "prompts/check.md",
        "plugins/b/commands/check.md": "prompts/b-check.md",
        "plugins/b/agents/reviewer.md": "agents/reviewer.md",
        "commands/git/commit.md": "prompts/git-commit.md",
    }
    named = ["plugins/a/hooks", "plugins/a/.mcp.json", "commands/x.toml", "agents/README.md", "agents/huge.md"]
    put(scratch / "kit", dict.fromkeys([*taken, *named, "plugins/a/skills/one/agents/own.md", "docs/agents/a.md"], ""))
    put(scratch / "kit", {"agents/huge.md": "x" * 50_000})
    source = PackFolder(scratch / "kit")
    parts = lay_out(source, "kit")
    assert parts == {place: scratch / "kit" / file.removesuffix("/SKILL.md") for file, place in taken.items()}
    assert sorted(note.split("'")[1] for note in source.left_out) == sorted(named)


def test_a_command_is_a_template_and_an_agent_is_a_role(pi, server, scratch):
    files = {"commands/greet.md": "Greet $ARGUMENTS.", "agents/reviewer.md": REVIEWER, "hooks/hooks.json": "{}"}
    commit(scratch / "kit", files)
    assert "Left out 'hooks'" in ok(pi("pack", "add", "../kit", "--yes"))
    ok(pi("skills", "add", "subagent"))
    wrong = call("subagent", tasks=["Check."], role="careful-reviwer")
    right = call("subagent", tasks=["Check."], role="careful-reviewer", model="claude-sonnet-5-5")
    server.script(wrong, right, "No bugs.", "Done.")
    ok(pi("-p", "/greet Ada"))
    assert server.user_text(0) == "Greet Ada."
    assert "- careful-reviewer: Finds bugs." in str(server.requests[0]["system"])
    assert "Did you mean 'careful-reviewer'" in server.results(1)[0].text
    child = server.requests[2]
    assert "Look twice." in str(child) and {tool["name"] for tool in child["tools"]} - {"reserved"} == {"read"}
    assert child["model"] == "claude-sonnet-5-5" != server.requests[0]["model"]
    assert "No bugs." in server.results()[0].text


def test_a_lock_of_the_first_format_still_means_the_same_content(old, pi, scratch, project):  # noqa: F811
    commit(scratch / "kit", {"skills/a/SKILL.md": DOCUMENT.format("a"), "commands/greet.md": "Greet."})
    ok(old("pack", "add", "../kit@v1", "--yes"))
    [first] = locked(project)
    ok(pi("pack", "add", "../kit@v1", "--name", "new", "--yes"))
    assert locked(project)[0] == first and locked(project)[1]["layout"] == 2
    (scratch / "other-home").mkdir()
    elsewhere = {"HOME": scratch / "other-home"}
    ok(pi("pack", "sync", "--yes", env=elsewhere))
    assert files_under(stored(pi, env=elsewhere)) == ["skills/a/SKILL.md"]
    assert "+Greet." in ok(pi("pack", "update", "kit", "--yes"))


def test_the_list_stays_small_the_rest_are_found_and_a_new_skill_is_sent_alone(paths, project):
    put(project, many_skills(200))

    async def scenario():
        steps = [scripted_call("search_skills", query="Topic199 please"), "Found.", "Same.", "One more.", "One less."]
        async with open_bench(paths, *steps) as bench:
            await bench.agent.prompt("first")
            system = bench.model.requests[0].system
            lines = re.findall(r"^- s\d+ .*", system, re.MULTILINE)
            assert 10 < len(lines) < 200 and len("\n\n".join(lines)) < catalog.MAX_BYTES
            assert "topic199" not in system and "search_skills" in bench.offered(0)
            assert bench.results()[0].startswith(f"- s199 ({project}/skills/s199/SKILL.md)")
            await bench.agent.prompt("second")
            assert bench.told() == "second"
            put(project, {"skills/zebra/SKILL.md": DOCUMENT.format("stripes")})
            await bench.agent.prompt("third")
            assert "Does stripes." in bench.told() and "topic" not in bench.told()
            (project / "skills/zebra/SKILL.md").unlink()
            await bench.agent.prompt("fourth")
            assert "zebra no longer apply" in bench.told() and "topic" not in bench.told()

    asyncio.run(scenario())


def test_a_short_list_is_whole_and_a_flood_of_new_skills_stays_within_the_limit(paths, project):
    put(project, many_skills(3))

    async def scenario():
        async with open_bench(paths, "One.", "Two.") as bench:
            await bench.agent.prompt("first")
            assert bench.model.requests[0].system.count("Does topic") == 3 and "search_skills" not in bench.offered()
            put(project, many_skills(200))
            await bench.agent.prompt("second")
            listed = re.findall(r"^- s\d+ .*", bench.model.requests[0].system + "\n" + bench.told(), re.MULTILINE)
            assert len(listed) == len(set(listed)) > 3 and len("\n\n".join(listed)) < catalog.MAX_BYTES
            assert "search_skills" in bench.told()

    asyncio.run(scenario())
