"""A small repository, and a scripted model that gives each attempt a script of its own."""

import subprocess
import threading

from tests.support.skills import put

MODELS = ["claude-opus-5-5", "claude-sonnet-5-5"]


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)


def make_repository(project):
    put(project, {"app.py": "VALUE = 0\n", "other.py": "old\n", ".gitignore": ".env\n.venv\nnode_modules\n"})
    put(project, {"AGENTS.md": "Be brief.\n"})
    git(project, "init", "-q")
    git(project, "add", ".")
    git(project, "commit", "-qm", "First commit")
    put(project, {"draft.txt": "uncommitted\n", ".env": "COLOUR=red\n", "node_modules/left/index.js": "padding\n"})


def play(server, *scripts):
    """The attempts take the scripts in the order in which their first requests arrive. A script begins with a call."""
    waiting = [list(script) for script in scripts]
    running = {}
    lock = threading.Lock()

    def step(body):
        for message in body["messages"]:
            for block in message["content"]:
                if isinstance(block, dict) and running.get(block.get("id")):
                    return running[block["id"]].pop(0)
        with lock:
            first, *rest = waiting.pop(0)
            first.id = f"toolu_{id(waiting)}_{len(running)}"
            running[first.id] = rest
        return first

    server.default = step


def results_of(server):
    """The text of every tool result that the server has seen."""
    return "\n".join(result.text for index in range(len(server.requests)) for result in server.results(index))
