"""The gateway's answers in the Chat Completions protocol."""

from collections.abc import Iterator

from misstep.agents.gateway.answers.base import Answer, event, for_protocol
from misstep.models.protocols import chat
from misstep.models.protocols.base import Json
from misstep.records import Action
from misstep.records.messages import Finish


class ChatAnswer(Answer):
    protocol = chat

    def whole(self, action: Action) -> Json:
        choice = {"index": 0, "message": _message(action), "finish_reason": _reason(action), "logprobs": None}
        return self._head("chat.completion") | {"choices": [choice], "usage": _usage(action)}

    def stream(self, action: Action) -> Iterator[bytes]:
        message, head = _message(action), self._head("chat.completion.chunk")
        calls = message.pop("tool_calls", ())
        deltas = [
            message,
            *({"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls)),
            {},
        ]
        for delta in deltas:
            choice = {"index": 0, "delta": delta, "finish_reason": None if delta else _reason(action)}
            yield event(None, head | {"choices": [choice]})
        if (self.body.get("stream_options") or {}).get("include_usage"):
            yield event(None, head | {"choices": [], "usage": _usage(action)})
        yield b"data: [DONE]\n\n"

    def _head(self, kind: str) -> Json:
        return {"id": f"chatcmpl-{self.name}", "object": kind, "created": 0, "model": self.body["model"]}


def _message(action: Action) -> Json:
    action = for_protocol(action, chat)
    message = chat.write_message(action.message)
    if action.reasoning and action.provider is None:
        message["reasoning_content"] = action.reasoning
    return message


def _reason(action: Action) -> str:
    if action.cut:
        return "length"
    return "tool_calls" if action.calls else "stop"


def _usage(action: Action) -> Json:
    finish = action.finish or Finish()
    return {
        "prompt_tokens": finish.prompt_tokens,
        "completion_tokens": finish.completion_tokens,
        "total_tokens": finish.prompt_tokens + finish.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": finish.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": finish.reasoning_tokens},
    }
