"""What is read or written once, and used again, gives what a fresh reading or writing would."""

import pickle
import tracemalloc

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from misstep.agents.gateway.request_reader import RequestReader
from misstep.models.keys import CallKeys
from misstep.models.protocols import PROTOCOLS, chat, request_json, write_request
from misstep.models.protocols.base import UNSIGNED, json_of
from misstep.models.sampling import Sampling
from misstep.recipe.models import ModelSpec
from misstep.records import Action, Message, Request, ToolCall
from misstep.records.ids import digest
from misstep.records.tape import MessagePool

MARKED = {"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}
BODIES = {
    "chat": {"messages": [{"role": "user", "content": "Go.", "name": "Ann"}]},
    "responses": {"instructions": "Be brief.", "input": [{"role": "user", "content": "Go."}]},
    "messages": {
        "system": "Be brief.",
        "messages": [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": UNSIGNED}]},
            *[{"role": "user", "content": [MARKED]}] * 5,
        ],
    },
}
MALFORMED = Action("", (ToolCall("a", "f", "{oops"), ToolCall("b", "f", "{}"))).message


@pytest.mark.parametrize("name", PROTOCOLS)
def test_sending_a_request_leaves_it_as_it_was(name):
    protocol = PROTOCOLS[name]
    opening = protocol.read_request(BODIES[name])
    history = (*opening.messages, MALFORMED, Message.result("a", "1"), Message.result("b", "2"))
    request = Request(history, opening.options)
    taped = request_json(request)
    sent = [write(protocol.as_sent(protocol.write_request(request))) for write in (json_of, orjson.dumps)]
    assert sent[0] == sent[1] != taped == request_json(request)


def test_a_written_request_is_the_callers_own_and_is_not_pickled():
    request = chat.make_request([Message.of("user", "Go.")])
    write_request(request)["messages"][0]["content"] = "Stop."
    assert write_request(request)["messages"] == [{"role": "user", "content": "Go."}]
    assert pickle.loads(pickle.dumps(request)).messages[0].written == {}


@pytest.mark.parametrize("name", PROTOCOLS)
def test_the_gateway_reads_a_repeated_message_once(name):
    protocol, reader = PROTOCOLS[name], RequestReader()
    first, again = (reader.read(protocol, BODIES[name]) for _ in range(2))
    assert first == protocol.read_request(BODIES[name])
    assert all(a is b for a, b in zip(first.messages, again.messages, strict=True))


def test_a_message_that_grows_is_not_kept_at_every_length():
    reader, pool, tape, text = RequestReader(), MessagePool(), [], ""
    tracemalloc.start()
    for step in range(200):
        text += f"{step:02000}\n"
        tape.append(pool.shared(reader.read(chat, {"messages": [{"role": "user", "content": text}]})))
        request_json(tape[-1])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 20 * len(text)


def test_equal_options_keep_their_own_word_on_who_set_the_limit():
    sampling = Sampling(ModelSpec())
    requests = [chat.make_request([], limit_set_by=who, max_tokens=9) for who in ("one", "two")]
    assert [sampling(request).options.limit_set_by for request in requests] == ["one", "two"]


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 3), st.text(max_size=9), st.integers(0, 4000)), max_size=8))
def test_a_key_is_the_digest_of_its_request_however_the_history_changes(changes):
    keys, history, sample = CallKeys('a "model"'), [], ("s", {"b": 1, "a": 2})
    for kept, text, times in changes:
        history = [*history[:kept], (text + '\\"\né\x7f') * times]
        request = orjson.dumps({"messages": history, "top_p": 1})
        assert keys.of(request, sample) == digest('a "model"', request.decode(), sample)
