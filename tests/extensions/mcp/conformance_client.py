"""The client that the conformance suite runs: a real agent, and a scripted user who signs in and takes the defaults."""

import asyncio
import json
import os
import sys
import tempfile
from urllib.parse import urljoin

import httpx2

from pi_agent.core.messages import text_of
from pi_agent.engine.interface_agent import InterfaceAgent


def oauth_settings(url):
    """What a user would copy into the entry, from the service's own pages."""
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = {name: given[name] for name in ("client_id", "client_secret") if name in given}
    if scenario == "auth/basic-cimd":  # only a name, which nobody fetches
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
        oauth["redirect_uri"] = "http://127.0.0.1:0/callback"
    if scenario.startswith("auth/client-credentials"):
        metadata = httpx2.get(urljoin(url, "/.well-known/oauth-protected-resource/mcp")).json()
        oauth |= {"grant": "client_credentials", "issuer": metadata["authorization_servers"][0]}
    return oauth


async def take_the_default(question):
    if "paste" in question.title:
        await asyncio.Future()  # the browser answers
    return question.options[0] if question.options else question.draft


async def main(url, folder):
    servers = {"suite": {"url": url, "oauth": oauth_settings(url)}}
    async with InterfaceAgent.open(
        cwd=folder, home=f"{folder}/home", mcp_servers=servers, ask=take_the_default
    ) as agent:
        await agent.wait_for_servers()
        if "needs login" in await agent.run_command("/mcp"):
            await agent.run_command("/mcp login suite")
        print(await agent.run_command("/mcp"))
        for name, tool in list(agent.tools.items()):
            if name.startswith("mcp__"):
                output = await agent.call_tool(name, **dict.fromkeys(tool.spec.schema.get("required", ()), 2))
                print(text_of(output.content))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(sys.argv[1], scratch))
