"""What the pages name exists: each command line and option, each slash command, each setting, each link."""

import ast
import dataclasses
import re
from urllib.parse import unquote, urlsplit

import click
import pytest

from pi_agent.cli import SUBCOMMANDS
from pi_agent.cli.chat import chat
from pi_agent.cli.dispatch import load
from pi_agent.config.settings import Settings
from pi_agent.frontends.serve.channels.commands import OWN as CHAT_COMMANDS
from tests.docs.pages import EXAMPLES, PAGES, ROOT, TOKENS, matching, runs

NOT_OUR_COMMANDS = {"tmp", "proc", "dev", "v1", "newbot"}  # paths, and a command of Telegram's


def inline(page, kind):
    return [child for token in TOKENS[page] for child in token.children or () if child.type == kind]


def command_lines(page):
    """The command lines in prose, and the rows of each table that has a command as its first heading."""
    for span in inline(page, "code_inline"):
        first, _, rest = span.content.partition(" ")
        if first == "pi-agent":
            yield rest
        elif first in SUBCOMMANDS and re.match(r"[-a-z]", rest):  # such as `pack sync`
            yield span.content
    for group, rows in re.findall(r"(?m)^\| `pi-agent (\w+)[ .]*` \|.*\n((?:\|.*\n)+)", (ROOT / page).read_text()):
        for cell in re.findall(r"(?m)^\| (.*?) \|", rows):
            yield from (f"{group} {line}" for line in re.findall(r"`(.*?)`", cell))


def unknown_in(line):
    """The subcommands and options of a command line that click does not know. It may have [brackets] and NAMES."""
    line = re.sub(r"""".*?"|'.*?'| -- .*""", "", line)
    words = re.findall(r"[^\s\[\]()|]+", line)
    command = chat
    if words and re.fullmatch(r"[a-z]+", words[0]):
        if words[0] not in SUBCOMMANDS:
            return words[:1]
        command = load(words.pop(0))
    if isinstance(command, click.Group) and words and re.fullmatch(r"[a-z]+", words[0]):
        if words[0] not in command.commands:
            return words[:1]
        command = command.commands[words.pop(0)]
    options = {"--help"}.union(*(parameter.opts + parameter.secondary_opts for parameter in command.params))
    return [word for word in words if re.match(r"--?\w", word) and word not in options]


def test_a_wrong_command_line_is_noticed():
    lines = ["sesions list", "sessions lst", "sessions list [--jsn]", "-c --plain", 'try -n 3 --check "pytest -q"']
    assert [unknown_in(line) for line in lines] == [["sesions"], ["lst"], ["--jsn"], ["--plain"], []]


def test_the_command_lines_exist():
    lines = [(page, line) for page in PAGES for line in command_lines(page)]
    assert ("docs/sessions.md", "sessions fork ID") in lines
    assert [(page, line) for page, line in lines if unknown_in(line)] == []


@runs(synopsis=r"text: pi-agent \w+ ")
def test_a_synopsis_names_real_options(synopsis):
    assert unknown_in(synopsis.text.removeprefix("pi-agent ")) == []


def commands_defined_in(source):
    for node in ast.walk(ast.parse(source)):
        for decorator in getattr(node, "decorator_list", ()):
            found = re.fullmatch(r"command(?:\(name='(.+)'\))?", ast.unparse(decorator))
            if found:
                yield found[1] or node.name


def test_the_slash_commands_exist():
    """Each is built in, or belongs to a bundled skill or to a skill in an example."""
    sources = [file.read_text() for folder in ("pi_agent", "skills") for file in (ROOT / folder).rglob("*.py")]
    sources += [example.text for example in EXAMPLES if example.language == "python"]
    known = {name for source in sources if "@command" in source for name in commands_defined_in(source)}
    known.update(CHAT_COMMANDS, NOT_OUR_COMMANDS)
    texts = [(page, span.content) for page in PAGES for span in inline(page, "code_inline")]
    texts += [(example.page, f"{example.text} {example.comment}") for example in matching("sh:|slash:")]
    named = {(page, name) for page, text in texts for name in re.findall(r'(?:^|[ "])/([a-z][-\w]*)(?![^ ",;])', text)}
    assert ("docs/branches.md", "undo") in named
    assert [(page, name) for page, name in named if name not in known] == []


def test_the_page_of_settings_names_them_all():
    named = {span.content.strip("[]") for span in inline("docs/settings.md", "code_inline")}
    assert {field.name for field in dataclasses.fields(Settings)} - named == {"given"}  # which is not a setting


def anchors_of(page):
    """The anchors that GitHub makes from a page's headings."""
    tokens = TOKENS[page]
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    target = urlsplit(unquote(link))
    if target.scheme:
        return True
    file = ROOT / page
    if target.path:
        file = (file.parent / target.path).resolve()
    if not file.exists():
        return False
    return not target.fragment or target.fragment in anchors_of(str(file.relative_to(ROOT)))


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    links = [link.attrs["href"] for link in inline(page, "link_open")]
    links += [image.attrs["src"] for image in inline(page, "image")]
    assert [link for link in links if not leads_somewhere(page, link)] == []
