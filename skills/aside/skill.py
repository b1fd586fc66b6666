"""Answers a side question, and leaves the conversation untouched."""

from pi_agent import AgentError, Context, command

INSTRUCTIONS = "The user has a side question. Answer it briefly, and do not carry on with the earlier task."


@command
def aside(question: str, context: Context) -> str:
    """Ask a side question. The model sees the conversation, and the conversation never sees the answer."""
    if not question:
        raise AgentError("Give a question: /aside QUESTION")
    reading = [item["name"] for item in context.tools() if item["read_only"]]
    return context.run_agent(question, fork=True, tools=reading, instructions=INSTRUCTIONS)
