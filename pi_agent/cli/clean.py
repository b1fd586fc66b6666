"""`pi-agent clean`."""

import click

from pi_agent.config.paths import Paths
from pi_agent.core.text import byte_size
from pi_agent.engine.attempts.folders import remove_abandoned
from pi_agent.extensions.cache.cleaning import clean_cache
from pi_agent.session.checkpoints.cleaning import clean_checkpoints


@click.command()
def clean() -> None:
    """Free the disk space that nothing needs, in the cache and the checkpoints of every project.

    Sessions, the checkpoints that they can reach, approvals and whatever a running agent uses all stay.
    """
    paths = Paths.find()
    remove_abandoned(paths)
    cache = clean_cache(paths, everything=True)
    checkpoints = clean_checkpoints(paths)
    total = byte_size(cache + checkpoints)
    click.echo(f"Freed {total}: {byte_size(cache)} in the cache, and {byte_size(checkpoints)} in checkpoints.")
