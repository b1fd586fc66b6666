"""A program on the Python API. It does what each line of JSON on stdin asks, and answers with a line."""

import asyncio
import json
import sys

from pi_agent import Agent, events


async def prompt(agent, text, schema=None):
    """The run's answer, or the reason why it has none."""
    attachments = await agent.attachments_for(text)
    async for event in agent.stream(text, attachments, output_schema=schema):
        if isinstance(event, events.Done):
            done = event
    return done.reason or done.text


async def main():
    async with Agent.open() as agent:
        while line := await asyncio.to_thread(sys.stdin.readline):
            request = json.loads(line)
            answer = ""
            match request.pop("action"):
                case "new_session":
                    await agent.new_session()
                case "resume":
                    await agent.resume(request["session"])
                case "prompt":
                    answer = await prompt(agent, **request)
            print(json.dumps(answer), flush=True)


asyncio.run(main())
