"""Whatever is done to a session, its file, its tree and its forks agree with a plain model of it."""

import math
import os
from contextlib import closing

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from pi_agent.core.messages import Assistant, Text, User
from pi_agent.session.entries import Label, ModelChange, Move, Name
from pi_agent.session.session import Session
from pi_agent.session.tree import tree_rows

ACTIONS = ["user", "assistant", "model", "move", "label", "name", "reopen", "tear", "fork"]
TEXTS = st.text(st.sampled_from('a"\\\n\r\u2028\x85\0é😀') | st.characters(codec="utf-8"), max_size=6)


@seed(20)
@settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 200), TEXTS), max_size=40))
def test_no_branch_is_ever_lost(scratch, steps):
    session = Session.create(scratch / "sessions", scratch)
    head = session.append(User([Text("first")])).id
    model, labels, name = {head: (None, "first")}, {}, ""
    for action, number, text in steps:
        chosen, written = [*model][number % len(model)], session.path.read_bytes()
        if action in ("user", "assistant", "model"):
            entry = ModelChange("m") if action == "model" else (User if action == "user" else Assistant)([Text(text)])
            key = session.append(entry).id
            model[key], head = (head, "m" if action == "model" else text), key
        elif action == "move":
            head = session.append(Move(chosen if number % 7 else None)).to
        elif action == "label":
            labels[chosen] = session.append(Label(chosen, text)).label
        elif action == "name":
            name = session.append(Name(text)).name
        elif action == "fork":
            with closing(session):
                session = session.fork(scratch / "sessions", scratch)
            continue
        else:
            if action == "tear":
                session.append(User([Text(text)]))
                os.truncate(session.path, len(written) + number % (session.path.stat().st_size - len(written) - 1))
            session.close()
            session = Session.open(session.path)
        assert session.path.read_bytes().startswith(written)
    session.close()

    stored = Session.read(session.path)
    assert (stored.head, stored.name) == (head, name)
    assert stored.labels == {key: label for key, label in labels.items() if label}
    rows = tree_rows(stored, everything=True)
    assert len(rows) == len(model) and {row.id: (row.parent, row.text) for row in rows} == model
    assert [row.id for row in rows if row.current] == [entry.id for entry in stored.path_to(head)]
    for shown in (rows, tree_rows(stored)):
        seen = {None}
        for row in shown:
            assert row.parent in seen and len(row.prefix) <= 3 * (1 + math.log2(len(model)))
            assert not (row.current and row.prefix)
            seen.add(row.id)
        assert [row.id for row in shown if row.head] == ([head] if head else [])


def test_a_long_session_with_many_undos_opens_and_draws_flat(scratch):
    with closing(Session.create(scratch, scratch)) as session:
        for number in range(120_000):
            entry = session.append(User([Text(str(number))]))
            if number % 10 == 9:
                session.append(Move(entry.parent))
    rows = tree_rows(Session.read(session.path))
    assert len(rows) == 120_000 and {row.prefix for row in rows} == {"", "├─ ", "└─ "}
