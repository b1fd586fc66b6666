"""Opens a page in the user's browser."""

import os
import subprocess
import sys
import threading

from pi_agent.config.keys import Keys


def open_in_browser(url: str, keys: Keys) -> None:
    """Open a page with `$BROWSER` or the system's browser, and return at once.

    That happens in a process of its own, so that the browser can neither write on our terminal nor see our keys.
    """
    environment = keys.without_keys(os.environ)
    environment.pop("TERM", None)  # or a text browser could be chosen, which nobody would see
    process = subprocess.Popen(
        [sys.executable, "-I", "-m", "webbrowser", url],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()
