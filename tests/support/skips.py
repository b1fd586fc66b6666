"""Skips that no installation can mend, as the test is for another system or user. `--no-skips` fails all others."""

import os
import shutil
import sys

import pytest

NOT_FOR_HERE = "Not for this system or user: "

root_only = pytest.mark.skipif(os.geteuid() != 0, reason=f"{NOT_FOR_HERE}it needs root.")


def linux_only(reason):
    return pytest.mark.skipif(sys.platform != "linux", reason=NOT_FOR_HERE + reason)


def skip_on_this_kernel(reason):
    pytest.skip(NOT_FOR_HERE + reason)


def skip_for_bubblewrap():
    """Call this where bubblewrap does not work."""
    if sys.platform == "linux" and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed.")
    skip_on_this_kernel("bubblewrap cannot make its namespaces here.")
