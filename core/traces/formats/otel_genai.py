"""OpenTelemetry's `gen_ai.*` spans: today's messages, the older indexed ones, any-agent's and ADK's."""

from typing import Any

from misstep.records.messages import Message, ToolCall
from misstep.traces.bodies import replied, sent
from misstep.traces.endings import broke, reply_broke
from misstep.traces.exchanges import Exchange, ending_of, transcribe
from misstep.traces.messages import messages_of
from misstep.traces.records import BadRecord, Trace
from misstep.traces.spans import Span, indexed, keys_in, spans_of
from misstep.traces.turns import turn
from misstep.traces.values import first, has, objects, parsed, text_of

NAME = "otel_genai"
_OPERATION = "gen_ai.operation.name"
_ADK = "gcp.vertex.agent."


def matches(record: Any) -> bool:
    return any(key.startswith("gen_ai.") for key in keys_in(record))


def read(record: Any) -> Trace:
    spans = spans_of(record)
    exchanges = [exchange_of(span) for span in spans]
    inner = [exchange for exchange in exchanges if not sums_up(exchange.span)]
    # An agent's span sums up the calls inside it, so it counts only where they have no content.
    if any(exchange.by_model for exchange in inner):
        exchanges = inner
    if not any(exchange.by_model for exchange in exchanges):
        raise BadRecord(
            "its spans hold no messages; record them with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
        )
    transcript = transcribe(spans, exchanges, agent_of)
    return transcript.finish(NAME, record, task_id=record["trace_id"], outcome=ending_of(spans, exchanges))


def agent_of(span: Span) -> str:
    return text_of(span.attributes.get("gen_ai.agent.name"))


def sums_up(span: Span) -> bool:
    return span.attributes.get(_OPERATION) == "invoke_agent"


def exchange_of(span: Span) -> Exchange:
    attributes = span.attributes
    if attributes.get(_OPERATION) == "execute_tool":
        output = first(attributes, "gen_ai.tool.call.result", "gen_ai.output", f"{_ADK}tool_response")
        if output is None and not span.error:
            return Exchange(span, [], [])
        name, call_id = (text_of(attributes.get(f"gen_ai.tool.{key}")) for key in ("name", "call.id"))
        arguments = text_of(first(attributes, "gen_ai.tool.call.arguments", "gen_ai.tool.args"))
        return Exchange(
            span, [], [turn("tool", text_of(output) or span.error, name, call_id=call_id)], arguments
        )
    if attributes.get(f"{_ADK}llm_response", "{}") != "{}":
        request, response = attributes.get(f"{_ADK}llm_request"), attributes[f"{_ADK}llm_response"]
        return Exchange(span, sent(request), replied(response), unfinished=reply_broke(response))
    inputs = _messages(span, "gen_ai.input.messages", "gen_ai.prompt", "user")
    outputs = _messages(span, "gen_ai.output.messages", "gen_ai.completion", "assistant", most=1)
    if not outputs and "gen_ai.output" in attributes:
        outputs = [_any_agent_reply(attributes["gen_ai.output"])]
    asks = attributes.get(_OPERATION) in ("chat", "call_llm", "text_completion", "generate_content")
    reasons = first(attributes, "gen_ai.response.finish_reasons", "gen_ai.completion.0.finish_reason")
    unfinished = broke(reasons) or reply_broke(attributes.get("gen_ai.output.messages"))
    return Exchange(span, inputs, outputs, asks_model=asks, unfinished=unfinished)


def _messages(span: Span, key: str, older_prefix: str, role: str, most: int | None = None) -> list[Message]:
    if key in span.attributes:
        raws = objects(parsed(span.attributes[key]), key)
    else:
        flats = indexed(span.attributes, older_prefix)
        raws = [flat | {"tool_calls": indexed(flat, "tool_calls")} for flat in flats]
    return [message for raw in raws[:most] for message in messages_of({"role": role} | raw)]


def _any_agent_reply(output: Any) -> Message:
    calls = parsed(output)
    if not isinstance(calls, list) or not calls or not all(has(call, "tool.name") for call in calls):
        return turn("assistant", text_of(output))
    made = (ToolCall("", text_of(call["tool.name"]), text_of(call.get("tool.args"))) for call in calls)
    return turn("assistant", "", calls=tuple(made))
