"""Keeps the agent working until a command passes."""

from pi_agent import AgentError, Context, Prompt, Refused, command, hookimpl

SECONDS = 1_800


@command
def goal(text: str, context: Context) -> Prompt | str:
    """Go on until a command passes: /goal COMMAND. Give it up with /goal off."""
    if not text:
        check = context.state.get("command")
        return f"The goal is: {check}" if check else "There is no goal."
    if text == "off":
        set_goal("", context)
        return "There is no goal now."
    set_goal(text, context)
    return Prompt(f"Make this command pass, without weakening what it checks: {text}")


@hookimpl
def on_start(context: Context) -> None:
    set_goal(context.state.get("command", ""), context)


@hookimpl
def on_move(context: Context) -> None:
    on_start(context)


@hookimpl
def on_event(event: dict, context: Context) -> None:
    if event["type"] == "done" and event["outcome"] == "limit":
        give_up("The run reached a limit", context)


@hookimpl
def before_finish(context: Context) -> str | None:
    """Run the check when the model wants to stop. Returning text sends it back to work."""
    check = context.state.get("command")
    if not check or context.session().permissions == "read-only":
        return None
    try:
        context.call_tool("bash", command=check, timeout=SECONDS)
    except Refused:
        give_up("The check was refused", context)
        return None
    except AgentError as failure:
        return f"`{check}` still fails, so keep going.\n{str(failure)[-4_000:]}"
    set_goal("", context)
    context.show(f"Goal reached: `{check}` passes.")
    return None


def give_up(reason: str, context: Context) -> None:
    check = context.state.get("command")
    if check:
        set_goal("", context)
        context.warn(f"{reason}, so the goal is off. To go on: /goal {check}")


def set_goal(check: str, context: Context) -> None:
    if check != context.state.get("command", ""):
        context.state["command"] = check
    context.status(f"goal: {check}" if check else "")
