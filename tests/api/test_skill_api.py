"""What a skill can do, starting with every example in the packaged guide."""

import asyncio
import enum
import json
from typing import Annotated

import pytest
from PIL import Image
from pydantic import BaseModel, Field

from pi_agent import Context, ScriptedModel
from pi_agent import call as scripted_call
from pi_agent.api.functions import Function
from pi_agent.config.paths import GUIDE
from pi_agent.engine.interface_agent import InterfaceAgent
from tests.support import KEY, call
from tests.support.skills import examples_in, put, skill, write
from tests.support.wheels import index_of

REFERENCE = GUIDE.with_name("reference.md")
EXAMPLES = examples_in(GUIDE) | examples_in(REFERENCE)


def example(*prefixes):
    return {name: source for name, source in EXAMPLES.items() if name.startswith(prefixes)}


def needing(requirement, body, name="probe"):
    return f'# /// script\n# dependencies = ["{requirement}"]\n# ///\n' + skill(body, name)


def test_every_example_in_the_guide_runs(pi, server, project, paths, scratch):
    """Those that act between calls have tests of their own, in test_examples.py."""
    # A stand-in for the real package, so that the test needs no network.
    index = index_of(scratch, {("humanize", "4.0"): "def naturalsize(n, binary): return f'{n / 1e6} MB'"})
    put(paths.home, example("skills/urgent", "skills/sizes", "skills/picture", "skills/review", "skills/house"))
    put(project, {"a.txt": "password hunter2"})
    Image.new("RGB", (3000, 30)).save(project / "wide.png")
    server.script(
        [
            call("top_tasks", tasks=[{"title": "later"}, {"title": "now", "priority": "high"}], count=1),
            call("natural_size", count=5_000_000),
            call("show_picture", path="wide.png"),
            call("review", path="a.txt"),
        ],
        "Looks fine.",
        "Done.",
    )
    assert pi("-p", "/explain this pls", env=index).stdout == "Done.\n"
    tasks, size, picture, review = server.results()
    assert (tasks.text, size.text, review.text) == ('["now"]', "5.0 MB", "Review 1: Looks fine.")
    assert len(picture.images) == 1
    assert server.user_text(0) == "Explain this please in plain words."
    assert "Use British spelling." in server.system(0)
    assert (server.tool_names(1), server.user_text(1)) == (["read"], "Review this:\npassword [password]")


def test_observers_commands_questions_and_state_that_follows_the_branch(paths, project):
    put(paths.home, example("skills/review", "skills/house_rules"))
    put(project, {"a.txt": "text"})
    review = [scripted_call("review", path="a.txt"), "fine", lambda result: result]
    seen = []

    async def ask(question):
        seen.append(question.title)
        return "yes"

    async def scenario():
        model = ScriptedModel(*review * 3)
        async with InterfaceAgent.open(cwd=project, model=model, ask=ask, on_event=seen.append) as agent:
            answers = [(await agent.prompt("one")).text]
            after_one = agent.session.head
            answers.append((await agent.prompt("two")).text)
            await agent.branch(after_one)
            answers.append((await agent.prompt("three")).text)
            await agent.wait_until_idle()
            return answers, await agent.run_command("/runs")

    assert asyncio.run(scenario()) == (["Review 1: fine", "Review 2: fine", "Review 2: fine"], "3 so far")
    assert "review asks: Review a.txt?" in seen
    assert "Reading a.txt\n" in [getattr(event, "text", "") for event in seen]


def test_schemas_come_from_the_signature_and_the_docstring():
    class Unit(enum.Enum):
        METRE = "m"

    class Point(BaseModel):
        title: str

    def measure(
        schema: Point, unit: Unit, context: Context, scale: Annotated[int, Field(gt=0), "How much."] = 2, json=None
    ):
        """Measure a point.

        Args:
            unit: What to measure
                in.
        """

    function = Function(measure)
    schema = function.spec.schema
    assert (function.spec.description, schema["required"]) == ("Measure a point.", ["schema", "unit"])
    assert schema["properties"]["scale"] == {
        "type": "integer",
        "default": 2,
        "exclusiveMinimum": 0,
        "description": "How much.",
    }
    assert schema["properties"]["unit"]["description"] == "What to measure in."
    assert schema["$defs"]["Point"]["properties"] == {"title": {"type": "string"}}
    bound = function.bind({"schema": '{"title": "a"}', "unit": "m", "scale": None})
    assert bound == {"schema": Point(title="a"), "unit": Unit.METRE, "scale": 2, "json": None}


@pytest.mark.parametrize("crash", ["raise RuntimeError('oops')", "os._exit(1)"])
@pytest.mark.parametrize(("hook", "ran"), [("before_tool_call", False), ("after_tool_call", True)])
def test_a_guard_that_crashes_fails_closed(pi, server, paths, project, crash, hook, ran):
    put(paths.home, {"skills/g.py": f"import os\nfrom pi_agent import hookimpl\n@hookimpl\ndef {hook}():\n    {crash}"})
    server.script(call("bash", command="touch ran; echo OUTPUT"), "Done.")
    assert pi("-p", "go").returncode == 0
    assert server.results()[0].is_error
    assert "OUTPUT" not in server.results()[0].text
    assert (project / "ran").exists() == ran


def test_calls_from_a_skill_meet_the_same_guards_and_cannot_recurse_for_ever(pi, server, paths):
    relay = skill("return context.call_tool(name, **given)", parameters="name: str, given: dict, context: Context")
    endless = skill("return context.call_tool('endless')", "endless", "context: Context")
    put(paths.home, example("skills/tests_must_pass") | {"skills/p.py": relay + endless})
    server.script([call("probe", name="bash", given={"command": "git push --force"}), call("endless")])
    pi("-p", "go", "--max-turns", "1")
    server.script("Done.")
    pi("-c", "-p", "more", "--no-skills")
    assert "No force pushes" in server.results()[0].text
    assert "only 8 deep" in server.results()[1].text


def test_an_image_that_does_not_decode_costs_only_itself(pi, paths):
    put(paths.home, {"skills/p.py": skill("from pi_agent import Image\nreturn ['Saved.', Image.from_bytes(b'no')]")})
    done = pi("skills", "run", "probe")
    assert (done.returncode, done.stdout[:31]) == (0, "Saved.\n\n[An image was left out:")


def test_sub_agents_share_the_budget(pi, server, paths):
    put(paths.home, {"skills/p.py": skill("return context.run_agent('work')", parameters="context: Context")})
    server.script(call("probe"))
    server.default = lambda _: call("bash", command="true")
    assert pi("-p", "go", "--max-turns", "3").returncode == 3
    assert len(server.requests) == 3


def test_a_skill_sees_the_variables_that_it_declares_but_never_a_key(pi, paths):
    header = "# /// script\n# [tool.pi-agent]\n# env = ['WANTED', 'ANTHROPIC_API_KEY']\n# ///\n"
    put(paths.home, {"skills/p.py": header + skill("return dict(os.environ)")})
    seen = json.loads(pi("skills", "run", "probe", env={"WANTED": "yes", "OTHER_TOKEN": "no"}).stdout)
    assert seen["WANTED"] == "yes"
    assert not {"OTHER_TOKEN", "ANTHROPIC_API_KEY"} & seen.keys()
    assert KEY not in str(seen)


def test_conflicting_dependencies_are_kept_apart_and_work_offline_once_cached(pi, server, scratch):
    index = index_of(scratch, {("tiny", version): f"VERSION = {version}" for version in ("1.0", "2.0")})
    body = "import tiny\nreturn tiny.VERSION"
    wanted = {"old": "tiny<2", "new": "tiny>=2", "lost": "tiny>=9"}
    writes = [write(f"skills/{name}.py", needing(requirement, body, name)) for name, requirement in wanted.items()]
    server.script(writes, [call("old"), call("new")], "Done.")
    assert "Installing tiny<2" in pi("-p", "go", env=index).stderr
    assert "could not be installed" in server.results(1)[2].text
    assert [result.text for result in server.results()] == ["1.0", "2.0"]
    assert pi("skills", "run", "old", env={"UV_OFFLINE": "1"}).stdout == "1.0\n"


@pytest.mark.parametrize(
    ("source", "test", "module"),
    [("skills/p/skill.py", "skills/p/test_p.py", "skill"), ("skills/p.py", "skills/test_p.py", "p")],
)
def test_tests_gate_activation(pi, server, project, source, test, module):
    put(project, {"conftest.py": "raise SystemExit('the project is not consulted')"})
    checks = f"from {module} import probe\ndef test_probe():\n    assert probe() < 3"
    server.script(
        [write(source, skill("return 1")), write(test, checks)],
        [write(source, skill("return 5")), call("probe")],
        [write(source, skill("return 2")), call("probe")],
        "Done.",
    )
    pi("-p", "go")
    failure, kept = server.results(2)
    assert all(text in failure.text for text in ("Its tests failed", "assert 5 < 3", "test_p.py:3"))
    assert (kept.text, server.results()[1].text) == ("1", "2")


def test_tests_run_away_from_the_project_and_a_late_one_exposes_the_live_code(pi, server, project):
    checks = "import os\ndef test_alone():\n    open('litter', 'w')\n    assert os.path.exists('project.txt')"
    put(project, {"project.txt": ""})
    server.script([write("skills/p/skill.py", skill("pass")), write("skills/p/test_p.py", checks)], "Done.")
    pi("-p", "go")
    assert "is what is live" in server.results()[1].text
    assert not list(project.rglob("litter"))


def test_a_skills_own_script_is_executable_in_its_tests(pi, paths):
    checks = "import subprocess\ndef test_script():\n    subprocess.run('./run.sh', check=True)"
    put(paths.home / "skills/p", {"skill.py": skill("pass"), "run.sh": "#!/bin/sh", "test_p.py": checks})
    (paths.home / "skills/p/run.sh").chmod(0o755)
    assert "1 passed" in pi("skills", "test", "p").stdout
    assert "--user" in pi("skills", "remove", "p").stderr


def test_a_dependency_serves_the_programs_that_a_skill_starts(pi, paths, scratch):
    index = index_of(scratch, {("tiny", "1.0"): "print('from tiny')"})
    body = "import subprocess, sys\nreturn subprocess.check_output([sys.executable, '-m', 'tiny'], text=True)"
    put(paths.home, {"skills/p.py": needing("tiny", body)})
    assert pi("skills", "run", "probe", env=index).stdout.strip() == "from tiny"


def test_the_skills_commands_need_no_model(pi, server, project):
    assert pi("skills", "new", "my-tool").returncode == 0
    assert "already exists" in pi("skills", "new", "my-tool").stderr
    assert "cannot name a tool" in pi("skills", "new", "../up").stderr
    assert "1 passed" in pi("skills", "test", "my-tool").stdout
    assert pi("skills", "run", "my_tool", '{"text": "a b"}').stdout == "2\n"
    assert [pi("skills", "run", "my_tool", given).returncode for given in ("{}", "{oops")] == [1, 2]
    row = json.loads(pi("skills", "list", "--json").stdout)[0]
    assert [row[key] for key in ("name", "source", "status", "tools")] == ["my-tool", "project", "live", ["my_tool"]]
    assert pi("skills", "remove", "my-tool").returncode == 0
    assert not (project / "skills/my-tool").exists()
    assert pi("skills", "remove", "my-tool").returncode == 1
    assert not server.requests


def test_an_installed_plugin_can_register_a_provider(pi, scratch):
    plugin = "from pi_agent import ScriptedModel\nplugin = ScriptedModel('From a scripted plugin.')"
    points = "[pi_agent]\nmine = mine:plugin\nbroken = nowhere"
    put(scratch, {"site/mine.py": plugin, "site/mine-1.dist-info/entry_points.txt": points})
    put(scratch, {"site/mine-1.dist-info/METADATA": "Name: mine\nVersion: 1"})
    done = pi("-p", "go", "--model", "scripted/any", env={"PYTHONPATH": scratch / "site"})
    assert done.stdout == "From a scripted plugin.\n"
    assert "'broken' failed to load" in done.stderr
