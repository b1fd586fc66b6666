"""The least that an agent on Anthropic's SDK can do: send requests, and run a shell for each call.

It starts as quickly as the command does, but has no options, session, sandbox, checkpoints or history.
"""

import re

from pi_agent.cli.startup import speed_up_imports
from pi_agent.core.exiting import QuickExit

REQUEST = b'{"messages": [], "tools": [{"name": "bash", "input_schema": {}}]}'


async def main():
    import subprocess

    import anthropic
    import httpx2

    from pi_agent.config.routes import Routes

    client = anthropic.AsyncAnthropic(http_client=httpx2.AsyncClient(transport=Routes()))
    while True:
        response = await client.post("/v1/messages", content=REQUEST, cast_to=httpx2.Response, stream=True)
        reply = (await response.aread()).decode()
        if "tool_use" not in reply:
            print("".join(re.findall(r'"text": "(.*?)"', reply)))
            return
        subprocess.run(["bash", "-c", "true"], check=True)


if __name__ == "__main__":
    quick_exit = QuickExit()
    speed_up_imports()
    import asyncio

    asyncio.run(main())
    quick_exit.code = 0
