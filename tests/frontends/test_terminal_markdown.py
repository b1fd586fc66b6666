"""The streaming renderer on its own."""

import io

import pytest

from pi_agent.frontends.terminal.markdown import MarkdownStream
from pi_agent.frontends.terminal.menu import Fuzzy
from pi_agent.frontends.terminal.transcript import new_console


def stream_of(width=40):
    console = new_console(io.StringIO())
    console.width = width
    return MarkdownStream(console)


def draw(source, step=10**9, width=40):
    stream, rows = stream_of(width), []
    for start in range(0, len(source), step):
        rows += stream.feed(source[start : start + step])
        stream.unfinished()
    return (rows + stream.close())[1:]


@pytest.mark.parametrize("step", [1, 7, 10**9])
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("# Title\n\n\n\ntext\n\n", "Title\n\ntext"),
        ("- a\n  1. b\n> c", "• a\n  1. b\n│ c"),
        ("snake_case_name, 2 * 3, <b> and `a*b*c`", "snake_case_name, 2 * 3, <b> and a*b*c"),
        ("[here](http://x.test) <http://y.test>", "here (http://x.test) http://y.test"),
        ("[](http://x.test)", " (http://x.test)"),
        ("````md\n```\n# kept\n````\nafter", "  ```\n  # kept\n\nafter"),
        ("```nosuchlanguage\nnever closed", "  never closed"),
        ("```make\nall:\n\techo\n```", "  all:\n  \techo"),
        ("| a | b |\n|---|--:|\n| x \\| y | 10 |", "a       b\n─────────\nx | y  10"),
        ("__init__.py and a.__b__", "__init__.py and a.__b__"),
        ("Code:\n\n    f(*a, **b) * c*d*\n    # x\n    - y", "Code:\n\n    f(*a, **b) * c*d*\n    # x\n    - y"),
        ("- a\n    - *b*\n\n      *c*\n\nd\n\n    *e*", "• a\n    • b\n\n      c\n\nd\n\n    *e*"),
        ("| not a table", "| not a table"),
    ],
)
def test_markdown(source, expected, step):
    assert "\n".join(row.plain for row in draw(source, step)) == expected


def test_a_long_line_shows_no_seam():
    rows = draw("- " + "some **bold words** and `a b` " * 200, step=24)
    assert [row.plain[:2] for row in rows] == ["• ", *["  "] * (len(rows) - 1)]
    assert " ".join(row.plain[2:] for row in rows) == ("some bold words and a b " * 200).strip()
    assert all(34 <= len(row) <= 40 for row in rows[:-1])


@pytest.mark.parametrize(
    ("opening", "unit"),
    [
        ("", "z "),
        ("", "z"),
        ("`", "z *"),
        ("```js\n", "z"),
        ('```python\n"""', "z\n"),
        ("|a|\n|-|\n", "|z|\n"),
        ("|", "z|"),
    ],
)
def test_little_is_held_back_and_nothing_is_lost(opening, unit):
    stream, source, drawn = stream_of(), opening + unit * 6_000, 0
    for start in range(0, len(source), 24):
        drawn += sum(row.plain.count("z") for row in stream.feed(source[start : start + 24]))
    assert drawn > 3_500
    assert drawn + sum(row.plain.count("z") for row in stream.close()) == 6_000


def test_a_string_keeps_its_colour_across_lines():
    rows = draw('```python\nx = """\nif not\n"""\nif x\n```')
    colours = [{span.style.color.name for span in row.spans if span.style and span.style.color} for row in rows]
    assert colours == [{"green"}, {"green"}, {"green"}, {"magenta"}]


def test_fuzzy_search_ranks_names_then_substrings_then_letters():
    fuzzy = Fuzzy(["m/a/i/n", "domain.py", "other", "src/Main.py", "a]^\\b"])
    assert fuzzy.find("main") == [3, 1, 0]
    assert fuzzy.find("py src") == [3]
    assert fuzzy.find("]\\") == [4]
