"""A run pays only for the features that it uses."""

RUN = """
import contextlib, io, json, sys
from pi_agent.cli.main import main

sys.argv = ["pi-agent", "-p", "Hello"]
with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
    try:
        main()
    except SystemExit as end:
        code = end.code
print(json.dumps([code, *sys.modules]))
"""
NOT_NEEDED = (
    *("acp", "cronsim", "jsonschema", "mcp", "openai", "PIL", "prompt_toolkit", "pygments", "pypdf", "rich"),
    *("socksio", "sqlite3", "tomlkit", "yaml", "httpcore2._sync", "anthropic.resources"),
    *("pi_agent.frontends.acp", "pi_agent.frontends.serve", "pi_agent.frontends.terminal"),
    *("pi_agent.engine.attempts", "pi_agent.builtin.schedules", "pi_agent.extensions.packs.install"),
    *("pi_agent.session.branching", "pi_agent.session.diffs", "pi_agent.session.export"),
)


def test_one_reply_imports_no_feature_that_it_does_not_use(python, server):
    server.script("Hello.")
    code, *modules = python(RUN)
    assert code == 0
    assert "anthropic._client" in modules
    assert [name for name in NOT_NEEDED if name in modules] == []
