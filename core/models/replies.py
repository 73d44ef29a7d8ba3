"""Tells a model's answer from its reasoning, and an agent's reply from what a server did to it."""

import re
from collections.abc import Sequence

from misstep.records import Action, Entry
from misstep.records.errors import RunError
from misstep.records.messages import Finish

_THINKING = re.compile(r"\A(?:.*</think>|\s*<think>.*\Z)\s*", re.S)
_PARSER_TOKEN = re.compile(
    r"<[|\uff5c]|[|\uff5c]>|\[(?:TOOL_CALLS|ARGS)]|</?(?:tool_call|function|think|arg_key)"
)
# A model that says nothing spends a token or two on that.
_TOKENS_OF_SILENCE = 3
# What a server may count beyond a reply's bytes: for its stop string and markers, and for each call's syntax.
_TOKENS_AROUND_A_REPLY, _TOKENS_AROUND_A_CALL = 24, 64


def without_thinking(text: str) -> str:
    """A reply without the reasoning that some models put first, in think tags."""
    return _THINKING.sub("", text) if "think>" in text else text


def thinking_of(text: str) -> str:
    """What `without_thinking` removes."""
    return text[: len(text) - len(without_thinking(text))]


def says_nothing(action: Action) -> bool:
    return not (action.calls or without_thinking(action.text).strip())


def is_paused(action: Action) -> bool:
    """Whether the server broke off the model's turn, and waits to be asked for the rest."""
    return action.finish is not None and action.finish.reason == "pause" and not action.calls


def shows_reasoning(action: Action) -> bool:
    """A server that hides the reasoning shows it in its counts, or by a cut before anything was said."""
    finish = action.finish or Finish()
    most = len(action.content.encode(errors="replace")) + _TOKENS_AROUND_A_CALL * len(action.calls)
    counted = finish.reasoning_tokens > 0 or finish.completion_tokens > most + _TOKENS_AROUND_A_REPLY
    return bool(
        action.reasoning
        or thinking_of(action.text)
        or counted
        or (action.cut and not action.text and not action.calls)
    )


def opens_thinking(action: Action) -> bool:
    """Whether the chat template wrote the opening think tag, so that a cut reply shows no tag at all."""
    return "</think>" in action.text and "<think>" not in action.text


def still_thinking(action: Action) -> bool:
    """For a model whose template opens the think tag: whether the reply is all reasoning."""
    return not (action.calls or action.reasoning or "</think>" in action.text)


def check_reply(action: Action, *, stops: Sequence[str], opened: bool, limit: str) -> None:
    """Raise RunError for a reply that is not the agent's doing.

    `stops` are the stop strings that the server was sent, `opened` says whether the template opened the think
    tag, and `limit` is where to raise the token limit.
    """
    unfinished = opened and still_thinking(action)
    silent = unfinished or says_nothing(action)
    if silent and action.cut:
        raise RunError("token_limit", f"a reply was cut before its answer began. Raise {limit}")
    for call in action.calls:
        if _PARSER_TOKEN.search(call.name):
            name = call.name[:80]
            raise RunError("garbled_reply", f"the server's parser left a token in a tool's name: {name!r}")
    if silent and not is_paused(action):
        _check_silence(action, unfinished, stops)


def _check_silence(action: Action, unfinished: bool, stops: Sequence[str]) -> None:
    """Raise RunError unless the model itself chose to say nothing."""
    if unfinished or action.reasoning or thinking_of(action.text):
        raise RunError(
            "empty_reply", "a reply held nothing but reasoning. Check the server's reasoning parser"
        )
    finish = action.finish or Finish()
    tokens, estimated = finish.completion_tokens, finish.estimated
    silence = _TOKENS_OF_SILENCE + max(map(len, stops), default=0) // 2
    if shows_reasoning(action) or (not action.text and (estimated or not 0 < tokens <= silence)):
        counted = "" if estimated else f", and counted {tokens:,} tokens for it"
        raise RunError("empty_reply", f"the server sent an empty reply{counted}")


def unpaused(action: Action) -> Action:
    """For a caller that never asks for the rest of a paused turn."""
    if is_paused(action):
        raise RunError("server", "the server paused a turn (pause_turn), and nothing asked it to go on")
    return action


def check_pauses(tape: Sequence[Entry]) -> None:
    """Raise RunError if a paused turn was taken for a whole one."""
    for index, entry in enumerate(tape):
        if is_paused(entry.action) and not any(_takes_up(later, entry) for later in tape[index + 1 :]):
            unpaused(entry.action)


def _takes_up(later: Entry, paused: Entry) -> bool:
    """Whether the later step asked for the rest of the paused turn, or for the whole turn again."""
    if not (later.by_model and later.request):
        return False
    replies = [message for message in later.request.messages if message.role == "assistant"]
    goes_on = bool(replies) and paused.action.text.strip() in replies[-1].text
    return goes_on or later.request == paused.request
