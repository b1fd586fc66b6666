from skill import Task, show_tasks, todo

from pi_agent import Context


def test_the_list_is_replaced_shown_and_cleared(tmp_path):
    context = Context(tmp_path)
    todo([Task(text="old")], context)
    todo([Task(text="read", status="done"), Task(text="write")], context)
    assert show_tasks("", context) == "- [x] read\n- [ ] write"
    assert show_tasks("clear", context) == "There are no tasks."
