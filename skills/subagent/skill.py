"""Hands tasks to sub-agents. The agent gives each a linked session, and its own permissions and budget."""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from pydantic import Field

from pi_agent import AgentError, Context, tool

MAX_TASKS = 8
INSTRUCTIONS = "Another agent gave you this task, and sees only your last message. Make that a short, complete report."


@tool
def subagent(
    tasks: Annotated[list[str], Field(min_length=1, max_length=MAX_TASKS)],
    context: Context,
    tools: list[str] | None = None,
) -> str:
    """Hand each task to a fresh agent, all at once, and get their reports. It keeps bulky work out of your context.

    Args:
        tasks: Each must stand alone, as its agent sees nothing of this conversation. No two should edit the same file.
        tools: Limit the agents to these of your tools, such as ["read"].
    """
    if not all(task.strip() for task in tasks):
        raise AgentError("A task is empty.")
    with ThreadPoolExecutor(len(tasks)) as pool:
        runs = [pool.submit(context.run_agent, task, tools=tools, instructions=INSTRUCTIONS) for task in tasks]
    report = "\n\n".join(
        f"## Task {number} failed\n{run.exception()}" if run.exception() else f"## Task {number}\n{run.result()}"
        for number, run in enumerate(runs, 1)
    )
    if all(run.exception() for run in runs):
        raise AgentError(report)
    return report
