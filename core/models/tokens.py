"""Estimates tokens from text, and notices a server that cut a prompt without saying so."""

from collections.abc import Iterable

from misstep.records import Action, Message, Request
from misstep.records.errors import RunError

CHARACTERS_PER_TOKEN = 4
IMAGE_TOKENS = 1000
_TOKENS_PER_MESSAGE = 4
# No model has a smaller window, so a count below this is not that of a cut prompt.
SMALLEST_WINDOW = 200
# A history that grew by this many words must show in the server's count.
_CLEAR_GROWTH = 40


def prompt_tokens(request: Request) -> int:
    tools = len(request.options.fields) // CHARACTERS_PER_TOKEN if request.options.tools else 0
    return tools + sum(map(_estimate, request.messages))


def reply_tokens(action: Action) -> int:
    return _estimate(action.message)


def fewest_tokens(messages: Iterable[Message]) -> int:
    """No tokenizer gives fewer. Reasoning is left out, as chat templates often drop it."""
    return sum(message.words for message in messages) * 9 // 10


def text_tokens(messages: Iterable[Message]) -> int:
    """An estimate of only what every server counts: no images, and no reasoning."""
    return sum(_TOKENS_PER_MESSAGE + message.characters // CHARACTERS_PER_TOKEN for message in messages)


def check_growth(earlier: Request, before: int, request: Request, counted: int) -> None:
    """A server that drops the oldest messages reports about the same count, however the history grows."""
    known = len(earlier.messages)
    if request.options != earlier.options or request.messages[:known] != earlier.messages:
        return
    added = fewest_tokens(request.messages[known:])
    if (
        added >= _CLEAR_GROWTH
        and counted - before < added // 4
        and not any(m.thinks for m in earlier.messages)
    ):
        raise prompt_cut(
            f"read {before:,} tokens of a prompt, and {counted:,} after {added:,} or more were added"
        )


def prompt_cut(how: str) -> RunError:
    return RunError(
        "context_overflow",
        f"the server {how}, so it cut the prompt. Raise its context size (in Ollama, OLLAMA_CONTEXT_LENGTH). "
        "If it only miscounts, set `detect_truncation: false` on the model",
    )


def _estimate(message: Message) -> int:
    characters = sum(len(piece) for part in message.parts if part.kind != "image" for piece in part.pieces)
    images = len(message.parts_of("image"))
    return _TOKENS_PER_MESSAGE + characters // CHARACTERS_PER_TOKEN + IMAGE_TOKENS * images
