"""Small skills, and ways to put them in place."""

import re
import textwrap

from tests.support.script import call

WORD_COUNT = '''from pi_agent import tool

@tool
def word_count(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())
'''


def skill(body, name="probe", parameters="", options=""):
    """The source of a skill with one tool."""
    head = f"import os\nfrom pi_agent import tool, Context\n\n@tool({options})\n"
    return f'{head}def {name}({parameters}):\n    """A probe."""\n{textwrap.indent(body, "    ")}\n'


def examples_in(page):
    """By file name, the Python examples of a Markdown page. Each must name its file in its first line."""
    examples = dict(re.findall(r"```python\n# (skills/\S+)\n(.*?)```", page.read_text(), re.DOTALL))
    assert len(examples) == page.read_text().count("```python")
    return examples


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def write(path, content):
    return call("write", path=path, content=content)
