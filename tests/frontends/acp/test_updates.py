"""What is sent to an editor that is behind."""

from acp import schema

from pi_agent.core import events
from pi_agent.core.messages import ToolCall
from pi_agent.frontends.acp.updates import Translator, joined


def test_waiting_pieces_of_text_are_joined_and_keep_their_order(tmp_path):
    happened = [
        events.ThinkingDelta("Let me "),
        events.ThinkingDelta("see."),
        events.TextDelta("I will "),
        events.TextDelta("look."),
        events.ToolStarted(ToolCall("one", "read", {"path": "a.txt"})),
        events.TextDelta("Done."),
    ]
    translator = Translator(tmp_path, shows_notices=True)
    thought, reply, call, progress, ending = joined([update for event in happened for update in translator.live(event)])
    assert (type(thought), thought.content.text) == (schema.AgentThoughtChunk, "Let me see.")
    assert (type(reply), reply.content.text) == (schema.AgentMessageChunk, "I will look.")
    assert (call.tool_call_id, progress.status, ending.content.text) == ("one", "in_progress", "Done.")
