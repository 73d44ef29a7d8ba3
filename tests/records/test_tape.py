"""A tape holds each text once, and gives back what was put on it."""

import pickle
import random
from dataclasses import replace

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from misstep.models.protocols.chat import read_reply, read_request, write_message, write_request
from misstep.records import Action, Entry, Message, Request, Run, ToolCall
from misstep.records.compression import from_bytes, to_bytes
from misstep.records.messages import Finish
from misstep.records.schemas import from_rows, to_rows
from misstep.records.tape import FinishedTape, MessagePool, pack_tape, unpack_tape
from support.ledger import play, team_with, with_code
from support.runner import requests_of
from support.systems import ask, chat


def stored(tape):
    return unpack_tape(from_bytes(to_bytes(pack_tape(tape))))


def prose(seed, size, line):
    letters = (
        random.Random(seed).randbytes(size // 2).hex().translate(str.maketrans("0123456789", "ghijklm   "))
    )
    return "\n".join(letters[start : start + line] for start in range(0, size, line))


def long_run(form, steps, line):
    asked = iter(range(steps))

    def script(body):
        if (step := next(asked)) == steps - 1 or form != "tools":
            return prose(step, 2000, line)
        return [("look", {"note": prose(step, 2000, line)})]

    def look(note: str):
        return prose(note, 5000, line)

    def system(task, base_url):
        history = [task.question]
        for step in range(steps):
            heading = f"Step {step} of {steps}.\n" * (form == "counting")
            history.append(ask(base_url, "clerk", heading + "\n".join(history)))
            history.append(look(history[-1]))
        return "35"

    team = {"agents": [team_with(look)["agents"][0] | {"turns": steps}]}
    run = play(with_code(script, max_steps=999, **{"team": team} if form == "tools" else {"system": system}))
    assert not run.error and sum(entry.by_model for entry in run.tape) == steps
    return run.tape


@pytest.mark.parametrize(
    ("form", "line"), [("tools", 70), ("growing", 70), ("growing", 5000), ("counting", 70)]
)
def test_twice_the_steps_take_little_more_than_twice_the_bytes(form, line):
    short, long = (long_run(form, steps, line) for steps in (25, 50))
    sizes = [len(orjson.dumps(pack_tape(tape))) for tape in (short, long)]
    assert sizes[1] <= 2.3 * sizes[0] and sizes[1] < 2 * 50 * 7000
    for tape in (long, stored(long)):
        parts = [part for entry in tape for message in entry.request.messages for part in message.parts]
        in_memory = {id(piece): len(piece) for part in parts for piece in part.pieces}
        assert sum(in_memory.values()) < 2 * 50 * 7000
    assert stored(long) == long


texts = st.sampled_from(["", "a", "\0text.0", "call_1", "line\n" * 300, "x" * 5000]) | st.text(max_size=5)
actions = st.builds(
    Action, texts, st.lists(st.builds(ToolCall, texts, texts, texts), max_size=2).map(tuple), texts
)
messages = st.builds(Message.of, st.sampled_from(["system", "user"]), texts) | actions.map(
    lambda a: a.message
)
requests = st.none() | st.lists(messages, max_size=3).map(lambda some: Request(tuple(some)))
entries = st.builds(
    Entry,
    st.sampled_from("ab"),
    st.just("message"),
    actions,
    requests,
    edited=st.booleans(),
    role=st.sampled_from(["agent", "user"]),
    snapshot=st.none() | texts,
)


@given(st.lists(entries, max_size=4))
def test_any_tape_comes_back_as_it_was(tape):
    pool, pooled = MessagePool(), []
    for entry in tape:
        pooled.append(replace(entry, request=entry.request and pool.shared(entry.request)))
        pool.add(entry.action)
    run = Run("id", "task", "success", "", tuple(pooled))
    assert stored(tuple(tape)) == tuple(tape) == stored(run.tape)
    assert from_rows(Run, from_bytes(to_bytes(to_rows(Run, [run])))) == [run]


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 2000, "detail": "low"}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}
THOUGHT = {"reasoning_content": "Hm.", "reasoning_details": [{"text": "Hm.", "signature": "c2ln"}]}
WIRES = [
    {
        "role": "developer",
        "content": [{"type": "text", "text": "Hi.", "cache_control": {"type": "ephemeral"}}],
    },
    {"role": "user", "name": "ann", "content": [{"type": "text", "text": "See:"}, IMAGE, IMAGE]},
    {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "QUJD", "format": "wav"}}]},
    {"content": None, "role": "assistant", "tool_calls": [CALL | {"extra_content": {"signature": "c2ln"}}]}
    | THOUGHT,
    {"role": "tool", "tool_call_id": "call_1", "content": [{"type": "text", "text": "One."}, IMAGE]},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": "look", "arguments": {"a": 1}}}],
    },
    {"role": "function", "name": "look", "content": "\0text.0"},
]


def test_a_systems_messages_reach_the_model_and_the_tape_as_they_were_sent():
    runner = with_code(
        lambda body: "35", system=lambda task, url: chat(url, "clerk", WIRES, top_k=7)["content"]
    )
    request = stored(play(runner).tape)[0].request
    for body in (requests_of(runner)[0], write_request(request)):
        assert orjson.dumps(body["messages"]) == orjson.dumps(WIRES) and body["top_k"] == 7
    assert [part.kind for part in request.messages[1].parts] == ["text", "image", "image"]
    assert request.messages[3].reasoning == "Hm."


wire_parts = texts | st.builds(lambda text: {"type": "text", "text": text}, texts) | st.just(IMAGE)
wires = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant", "tool"])},
    optional={
        "content": st.none() | texts | st.lists(wire_parts, max_size=3),
        "reasoning": st.none() | texts,
        "tool_call_id": texts,
        "tool_calls": st.lists(st.builds(lambda id_: CALL | {"id": id_}, texts), max_size=2),
        "own": st.dictionaries(st.sampled_from(["id", "text", "type"]), texts),
    },
)


@given(st.lists(wires, max_size=3))
def test_any_chat_request_comes_back_byte_for_byte(wires):
    body = {"top_k": 1, "messages": wires, "stop": ["x"]}
    tape = stored((Entry("a", "message", Action(""), MessagePool().shared(read_request(body))),))
    assert orjson.dumps(write_request(tape[0].request)) == orjson.dumps(body)


@pytest.mark.parametrize("said", [{"content": "Hm."}, {"content": None, "tool_calls": [CALL | {"own": 1}]}])
def test_a_taped_reply_keeps_its_reasoning_and_the_providers_fields(said):
    message = {"role": "assistant"} | said | THOUGHT
    action = read_reply({"choices": [{"message": message}]}, Finish())
    taped = stored((Entry("a", "message", action, None),))[0].action
    assert write_message(taped.message) == message


def test_a_run_is_the_same_after_it_has_been_sent_to_another_process():
    request = read_request({"messages": [{"role": "user", "content": prose(0, 9000, 80), "name": "Ann"}]})
    action = Action("Look.", (ToolCall("a", "look", "{}"),), finish=Finish("length", prompt_tokens=3))
    entries = (Entry("a", "tool_call", action, MessagePool().shared(request), "m", 7, diff="+x"),)
    for tape in (entries, FinishedTape(entries)):
        run = Run("r", "t", "failure", "7", tape, "Wrong.")
        sent = pickle.loads(pickle.dumps(run))
        assert sent == run and sent.tape[0].action.finish == action.finish
        assert pack_tape(sent.tape) == pack_tape(tuple(sent.tape)) == pack_tape(entries)
