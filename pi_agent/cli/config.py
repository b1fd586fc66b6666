"""`pi-agent config`: reads and changes the user's settings."""

import click

from pi_agent.config.editing import SettingsFile, as_text, flattened, value_from
from pi_agent.config.paths import Paths
from pi_agent.core.text import printable
from pi_agent.frontends.stderr import warn


@click.group()
def config() -> None:
    """Read and change your own settings, in ~/.pi-agent/config.toml. Your comments in it are kept.

    A KEY inside a table has dots, such as serve.max_daily_cost or keys.follow_up.
    """


@config.command()
@click.argument("key", required=False)
def get(key: str | None) -> int:
    """Print a setting, or all of them.

    A setting that your file lacks has its default. One that has no value at all exits with 1.
    """
    file = SettingsFile(Paths.find())
    value = file.get(key) if key else file.values()
    if isinstance(value, dict):
        for name, item in flattened(value, f"{key}." if key else "").items():
            if item is not None:
                click.echo(printable(f"{name} = {as_text(item)}"))
    elif value is not None:
        click.echo(printable(as_text(value)))
    if key:
        _warn_if_overridden(file, key)
    return 1 if value is None else 0


@config.command("set", context_settings={"ignore_unknown_options": True})  # so that -1 is a value
@click.argument("key")
@click.argument("words", metavar="VALUE...", nargs=-1, required=True)
def set_(key: str, words: tuple[str, ...]) -> None:
    """Change a setting. Several values make a list."""
    paths = Paths.find()
    file = SettingsFile(paths)
    value = value_from(key, words)
    if key == "model":
        _check_model(paths, value)
    file.set(key, value)
    click.echo(printable(f"{key} = {as_text(value)}, in {file.path}"))
    _warn_if_overridden(file, key)


@config.command()
@click.argument("key")
def unset(key: str) -> None:
    """Take a setting out of the file, so that it has its default."""
    file = SettingsFile(Paths.find())
    outcome = "is taken out of" if file.unset(key) else "was not set in"
    click.echo(printable(f"{key} {outcome} {file.path}"))


def _check_model(paths: Paths, name: str) -> None:
    """An unknown provider is refused, since no session could start. An unlisted id may be a new model."""
    from pi_agent.config.settings import load_settings
    from pi_agent.engine.host import Host

    models = Host(paths, load_settings(paths), lambda _: None).models
    if doubt := models.doubt_about(models.resolve(name)):
        warn(doubt)


def _warn_if_overridden(file: SettingsFile, key: str) -> None:
    if sentence := file.overridden_by(key):
        warn(sentence)
