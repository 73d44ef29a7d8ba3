"""Which reply's signature goes back on a message, when several replies made the same call."""

from misstep.episodes.history import with_own_fields
from misstep.episodes.matching import renamed
from misstep.models.protocols import chat, messages
from misstep.records import Action, Entry, Message, ToolCall
from misstep.records.messages import Finish

ASKED = Message.of("user", "Wait for it.")
BARE = Action("", (ToolCall("call_0", "poll", "{}"),)).message


def step(signature, *history, agent="solver"):
    [call] = chat.write_message(BARE)["tool_calls"]
    reply = {"choices": [{"message": {"role": "assistant", "tool_calls": [call | {"signed": signature}]}}]}
    return Entry(agent, "tool_call", chat.read_reply(reply, Finish()), request_of(*history), "worker")


def request_of(*results):
    turns = [each for result in results for each in (BARE, Message.result("call_0", result))]
    return chat.make_request([ASKED, *turns])


def signatures(request, *earlier):
    sent = chat.write_request(with_own_fields(request, earlier, "worker", "solver"))["messages"]
    return [call.get("signed") for message in sent for call in message.get("tool_calls", ())]


def test_each_message_gets_its_own():
    assert signatures(request_of("1", "2"), step("a"), step("b", "1")) == ["a", "b"]


def test_a_shortened_history_holds_the_latest_replies():
    assert signatures(request_of("2", "3"), step("a"), step("b", "1"), step("c", "1", "2")) == ["b", "c"]


def test_a_reply_that_was_thrown_away_is_passed_over():
    assert signatures(request_of("1"), step("a"), step("unused", "1")) == ["a"]


def test_another_agents_equal_call_is_passed_over():
    assert signatures(request_of("1"), step("a"), step("theirs", agent="checker")) == ["a"]


def test_one_reply_signs_one_message():
    assert signatures(request_of("example", "1"), step("a", "example")) == [None, "a"]


def test_a_reply_in_several_blocks_quotes_the_ids_of_the_replay():
    blocks = [{"type": "thinking", "thinking": "It is old-id.", "signature": "s"}]
    blocks += [{"type": "text", "text": text} for text in ("See ", "old-id.")]
    action = renamed(messages.read_reply({"content": blocks}, Finish()), {"old-id": "new-id"})
    assert action.text == "See new-id."
    assert messages.reply_blocks(action) == [*blocks[:2], {"type": "text", "text": "new-id."}]
