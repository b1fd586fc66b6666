"""Benchmarks of pi-agent alone, each with a limit of its own. Add one here, and size it by `trial.scale`."""

from benchmarks.trial import Figure, benchmark, check


@benchmark(Figure("--help", "ms", at_most=150), Figure("skills list", "ms", at_most=150), peers=False)
def help_text(trial):
    run = trial.command("--help")
    check("--model" in run.stdout, "no help was printed")
    listing = trial.command("skills", "list")
    check("calculator" in listing.stdout, "no skill was listed")
    return [run.ms, listing.ms]
