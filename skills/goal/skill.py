"""Keeps the agent working until a command passes."""

from pi_agent import AgentError, Context, Prompt, command, hookimpl

SECONDS = 1_800


@command
def goal(text: str, context: Context) -> Prompt | str:
    """Go on until a command passes: /goal COMMAND. Give it up with /goal off."""
    if not text:
        return f"The goal is: {context.state['command']}" if context.state.get("command") else "There is no goal."
    if text == "off":
        set_goal("", context)
        return "There is no goal now."
    set_goal(text, context)
    return Prompt(f"Make this command pass, without weakening what it checks: {text}")


@hookimpl
def on_start(context: Context) -> None:
    set_goal(context.state.get("command", ""), context)


@hookimpl
def before_finish(context: Context) -> str | None:
    check = context.state.get("command")
    if not check:
        return None
    try:
        context.call_tool("bash", command=check, timeout=SECONDS)
    except AgentError as failure:
        return f"`{check}` still fails, so keep going.\n{str(failure)[-4_000:]}"
    set_goal("", context)
    context.show(f"Goal reached: `{check}` passes.")
    return None


def set_goal(check: str, context: Context) -> None:
    if check != context.state.get("command", ""):
        context.state["command"] = check
    context.status(f"goal: {check}" if check else "")
