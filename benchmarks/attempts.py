"""How soon four attempts are under way in a large repository."""

import json
import subprocess

from benchmarks.server import call, say
from benchmarks.trial import Figure, benchmark, check

ATTEMPTS = 4


@benchmark(
    Figure("Four attempts, 20,000 files: all have asked the model", "ms", at_most=2_000),
    Figure("The same: all have run a command in their copy", "ms"),
    Figure("The same: checked, stored and tidied up", "ms"),
    peers=False,
)
def attempts(trial):
    for number in range(20_000 * trial.scale):
        folder = trial.project / f"package_{number // 100}"
        folder.mkdir(exist_ok=True)
        (folder / f"module_{number}.py").write_text(f"value = compute({number})\n" * 40)
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=", "-c", "gc.auto=0"]
    for arguments in (["add", "."], ["commit", "-qm", "All"], ["repack", "-adq"]):
        subprocess.run([*git, *arguments], cwd=trial.project, env=trial.env, check=True)

    change = call("bash", command="echo changed >> package_7/module_700.py")
    trial.server.play([change] * ATTEMPTS + [say("Done.")] * ATTEMPTS)
    run = trial.command("try", "go", "-n", str(ATTEMPTS), "--check", "grep changed package_7/module_700.py", "--json")
    rows = json.loads(run.stdout)
    check([(row["passed"], len(row["changes"])) for row in rows] == [(True, 1)] * ATTEMPTS, "an attempt did not pass")
    return [(run.arrivals[ATTEMPTS - 1] - run.started) * 1000, (run.arrivals[-1] - run.started) * 1000, run.ms]
