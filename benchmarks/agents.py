"""How each agent is pointed at the loopback server. Apart from that, each runs with its default settings."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.server import MODEL

OURS, BASELINE = "pi-agent", "Pi"
_PEER_FLAGS = ["--provider", "anthropic", "--model", MODEL]

_SKILL = '''from pi_agent import tool

@tool
def shout(text: str) -> str:
    """Put a text in capitals."""
    return text.upper()
'''
_PI_EXTENSION = """export default (pi) => pi.registerTool({
  name: "shout", label: "shout", description: "Put a text in capitals.",
  parameters: { type: "object", properties: { text: { type: "string" } } },
  execute: async (id, { text }) => ({ content: [{ type: "text", text: text.toUpperCase() }], details: {} }),
});
"""
_TAU_EXTENSION = """from tau_agent.messages import TextContent
from tau_agent.tools import AgentTool, AgentToolResult

async def shout(tool_call_id, arguments, signal=None, on_update=None):
    return AgentToolResult(content=[TextContent(text=arguments["text"].upper())])

def setup(tau):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    tau.register_tool(AgentTool(name="shout", label="shout", description="Shout.", parameters=schema, execute_fn=shout))
"""


@dataclass
class Agent:
    name: str
    command: list
    tool_file: str  # where a new tool goes; `~` is the scratch home
    tool_source: str
    env: dict = field(default_factory=dict)
    home_files: dict = field(default_factory=dict)
    new_session: list = field(default_factory=list)
    last_session: list = field(default_factory=lambda: ["-c"])
    bash_arguments: dict = field(default_factory=dict)

    @property
    def python(self):
        """The Python in which it is installed."""
        beside_the_command = Path(self.command[0]).resolve().with_name("python")
        return beside_the_command if beside_the_command.exists() else sys.executable


def pi_agent(executable, url):
    # The peers have no ceiling on turns, and the long runs would pass ours.
    endless = ["--max-turns", "1000000"]
    return Agent(OURS, [executable], "skills/shout.py", _SKILL, new_session=endless, last_session=["-c", *endless])


def pi(executable, url):
    models = json.dumps({"providers": {"anthropic": {"baseUrl": url}}})
    return Agent(
        BASELINE,
        [executable, *_PEER_FLAGS],
        "~/.pi/agent/extensions/shout.ts",
        _PI_EXTENSION,
        env={"PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
        home_files={".pi/agent/models.json": models},
    )


def tau(executable, url):
    provider = f'name = "anthropic"\nbase_url = "{url}"\nmodels = ["{MODEL}"]\ndefault_model = "{MODEL}"'
    catalog = f'schema_version = 1\n[[providers]]\n{provider}\ncontext_windows = {{ "{MODEL}" = 100000000 }}\n'
    return Agent(
        "tau",
        [executable, *_PEER_FLAGS],
        "~/.tau/extensions/shout.py",
        _TAU_EXTENSION,
        env={"TAU_OFFLINE": "1", "TAU_NO_UPDATE_CHECK": "1"},
        home_files={".tau/catalog.toml": catalog},
        new_session=["--session-id", "{session}"],
        last_session=["--session", "{session}"],
        bash_arguments={"description": "Running"},
    )


BY_COMMAND = {"pi-agent": pi_agent, "pi": pi, "tau": tau}
