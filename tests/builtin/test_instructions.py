"""AGENTS.md, SKILL.md and prompt templates."""

import pytest

from pi_agent.extensions.skills.documents import SkillDocument, fill_template
from tests.support import call, extends
from tests.support.skills import WORD_COUNT, put, write


def test_context_files_load_outermost_first_whole_and_once(pi, server, paths, project, scratch):
    large = "LARGE " + "word " * 30_000 + "END"
    put(paths.home, {"AGENTS.md": "USER"})
    put(scratch, {"CLAUDE.md": "STAND-IN"})
    put(project, {"AGENTS.md": large, "CLAUDE.md": "LOSER", "a/AGENTS.md": "LOSER", "a/AGENTS.override.md": "OVERRIDE"})
    (project / "a/b").mkdir()
    (project / "a/b/AGENTS.md").symlink_to(project / "AGENTS.md")
    server.script("Done.")
    pi("-p", "go", cwd=project / "a/b")
    system = server.system()
    places = [system.index(text) for text in ("USER", "STAND-IN", large, "OVERRIDE")]
    assert places == sorted(places)
    assert (system.count("LARGE"), system.count("LOSER")) == (1, 0)


def test_a_subfolder_adds_its_file_when_first_touched(pi, server, project):
    put(project, {"a/AGENTS.md": "RULE-A", "a/b/x.txt": "x", "c c/AGENTS.md": "RULE-C", "vendor/d/AGENTS.md": "RULE-D"})
    reading = call("read", path="a/b/x.txt")
    server.script(reading, [reading, call("bash", command="ls vendor/d; cd 'c c' && ls")], "Done.", "Again.")
    pi("-p", "go")
    pi("-c", "-p", "more")
    assert "RULE" not in server.system()
    assert "RULE-A" in server.user_text(1)
    assert [server.user_text().count(f"RULE-{name}") for name in "ACD"] == [1, 1, 0]


def test_a_resume_replays_the_stored_prompt_and_appends_what_changed(pi, server, project, paths):
    put(project, {"AGENTS.md": "OLD RULE"})
    server.default = "Done."
    pi("-p", "one", "--append-system-prompt", "BE TERSE")
    put(project, {"AGENTS.md": "NEW RULE"})
    put(paths.home, {"skills/w.py": WORD_COUNT})
    pi("-c", "-p", "two")
    assert extends(*server.requests)
    assert "OLD RULE" in server.system()
    assert "NEW RULE" in server.user_text()
    assert "no longer apply" not in server.user_text()
    assert "word_count" in server.tool_names()


def test_a_context_file_cannot_be_a_link_to_a_credential(pi, server, project, home):
    put(home, {".ssh/id": "PRIVATE"})
    (project / "AGENTS.md").symlink_to(home / ".ssh/id")
    server.script("Done.")
    assert "left out" in pi("-p", "go").stderr
    assert "PRIVATE" not in server.system()


def test_the_model_can_read_the_guide_that_the_prompt_names(pi, server):
    server.script(lambda _: call("read", path=server.system().split("first read ")[1].split("\n")[0]), "Done.")
    pi("-p", "go")
    assert server.results()[0].text.startswith("# Writing a skill")


def test_skill_documents_are_listed_and_invoked(pi, server, project, home):
    put(project, {"skills/ship/SKILL.md": "---\nname: ship\ndescription: Ship it: test, tag\n---\nTHE BODY"})
    put(project, {".agents/skills/bad/SKILL.md": "# No frontmatter"})
    put(home, {".claude/skills/mine/SKILL.md": "---\ndescription: Mine.\n---\nx"})
    server.script(write("skills/new/SKILL.md", "---\ndescription: New.\n---\n"), "Done.")
    done = pi("-p", "/skill:ship version 2")
    assert "Ship it: test, tag" in server.system()
    assert "Mine." in server.system()
    assert "THE BODY" not in server.system()
    assert all(text in server.user_text(0) for text in ("THE BODY", "version 2", str(project / "skills/ship")))
    assert "bad/SKILL.md has no `description:`" in done.stderr
    assert "Skill new is live" in server.results()[0].text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("---\ndescription: Ship it: test, tag # now\n---", "Ship it: test, tag # now"),
        ("\ufeff---\r\ndescription: Plain\r\n---\r\n", "Plain"),
        ("\n--- \nDescription:   Plain\n--- \n", "Plain"),
        ('---\ndescription: "A \\"quoted\\" one"\n---', 'A "quoted" one'),
        ('---\ndescription: "Quoted" words, then more\n---', '"Quoted" words, then more'),
        ("---\ndescription: >-\n  Folded\n\n  lines\nlicense: MIT\n---", "Folded lines"),
        ("---\ndescription:\n\tNext\n\tline\nmetadata:\n  description: no\n---", "Next line"),
        ("---\ndescription: [beta] *new* @all\n---", "[beta] *new* @all"),
    ],
)
def test_frontmatter_as_people_type_it(project, text, expected):
    put(project, {"SKILL.md": text})
    assert SkillDocument.read(project / "SKILL.md").description == expected


def test_comments_in_frontmatter_and_two_skills_of_one_name(pi, server, project):
    put(project, {"skills/a/SKILL.md": "---\nname: a # mine\ndescription: FIRST\n---"})
    put(project, {"skills/b/SKILL.md": "---\nname: a\ndescription: SECOND\n---"})
    put(project, {"skills/c/SKILL.md": "---\ndescription: HIDDEN\ndisable-model-invocation: true # hide\n---"})
    server.script("Done.")
    assert "b/SKILL.md is skipped" in pi("-p", "go").stderr
    assert [text in server.system() for text in ("FIRST", "SECOND", "HIDDEN")] == [True, False, False]


def test_a_template_becomes_a_command(pi, server, project):
    put(project, {"prompts/fix.md": "---\ndescription: Fix.\n---\nFix $1 in $2."})
    server.script("Done.")
    pi("-p", '/fix "the bug" a.py')
    assert server.user_text() == "Fix the bug in a.py."


@pytest.mark.parametrize(
    ("body", "text", "expected"),
    [
        ("Do $ARGUMENTS.", "it's $1", "Do it's $1."),
        ("$1/$3/$@", "a b", "a//a b"),
        ("It costs $4.50 or $10.", "Why?", "It costs $4.50 or $10.\n\nWhy?"),
    ],
)
def test_template_arguments(body, text, expected):
    assert fill_template(body, text) == expected
