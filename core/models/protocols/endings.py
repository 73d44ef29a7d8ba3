"""Why a reply ended. One table serves all protocols, because proxies pass on their provider's own word."""

from misstep.models.protocols.base import Unusable
from misstep.records.errors import RunError
from misstep.records.messages import StopReason

_KNOWN: dict[StopReason, str] = {
    "end": "stop stop_sequence stop_token stop_words eos eos_token end end_id end_turn end_of_turn "
    "complete completed finished tool_call tool_calls tool_use function_call",
    "length": "length model_length max_length max_tokens max_output_tokens token_limit",
    "pause": "pause_turn compaction",
}
REASONS = {word: reason for reason, words in _KNOWN.items() for word in words.split()}
_WITHHELD = (
    "content_filter",
    "refusal",
    "sensitive",
    "safety",
    "recitation",
    "prohibited_content",
    "blocklist",
    "spii",
    "guardrail_intervened",
)


def ending_of(*given: object) -> StopReason:
    """From each reason that the server gave. Many servers give none for a whole reply.

    A reason that is not known to be the model's own doing raises Unusable, so that the request is sent again.
    """
    ending: StopReason = "end"
    for word in (str(reason).lower() for reason in given if reason):
        if word.startswith(_WITHHELD):
            raise RunError("refused", f"the server's content filter withheld the reply ({word[:80]})")
        if word == "model_context_window_exceeded":
            raise RunError("context_overflow", "the reply was cut at the model's window")
        if word not in REASONS:
            raise Unusable(f"the reply ended in {word[:80]!r}, which is not known to mean that it is whole")
        if ending == "end":
            ending = REASONS[word]
    return ending
