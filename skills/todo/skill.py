"""A task list that the model keeps, and the user sees in a panel and in the status line."""

from typing import Literal

from pydantic import BaseModel

from pi_agent import Context, command, hookimpl, tool

MARKS = {"open": " ", "doing": ">", "done": "x"}


class Task(BaseModel):
    text: str
    status: Literal["open", "doing", "done"] = "open"


@tool(read_only=True)
def todo(tasks: list[Task], context: Context) -> str:
    """Replace your task list, which the user sees. Use it for work of three steps or more, and keep it up to date."""
    context.state["tasks"] = [task.model_dump() for task in tasks]
    draw(context)
    return checklist(context) or "The list is empty."


@command(name="todo")
def show_tasks(text: str, context: Context) -> str:
    """Show the task list. `/todo clear` empties it."""
    if text == "clear":
        context.state["tasks"] = []
        draw(context)
    return checklist(context) or "There are no tasks."


@hookimpl
def on_start(context: Context) -> None:
    draw(context)


@hookimpl
def on_move(context: Context) -> None:
    draw(context)  # each branch has its own list


def checklist(context: Context) -> str:
    return "\n".join(f"- [{MARKS[task['status']]}] {task['text']}" for task in context.state.get("tasks", []))


def draw(context: Context) -> None:
    """Show the list in a panel and the count in the status line, for as long as a task is open."""
    if context.session().parent:  # a sub-agent's list is its own business
        return
    tasks = context.state.get("tasks", [])
    done = sum(task["status"] == "done" for task in tasks)
    if done < len(tasks):
        context.show(checklist(context), key="tasks")
        context.status(f"todo {done}/{len(tasks)}")
    else:
        context.show("", key="tasks")
        context.status("")
