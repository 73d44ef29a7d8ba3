"""Completes a request with its model's settings, in its model's protocol."""

from dataclasses import replace

from misstep.models.protocols import PROTOCOLS, chat, translated
from misstep.recipe.models import LIMITS, ModelSpec
from misstep.records import Request

_SCHEMA_FIELDS = frozenset({"response_format", "json_schema"})


def with_sampling(spec: ModelSpec, request: Request) -> Request:
    """The request as it is taped: all but the model's name and the seed. Its own settings come first."""
    protocol, options = PROTOCOLS[spec.protocol], request.options
    fields = translated(options.body, options.protocol, spec.protocol)
    body = translated(spec.settings, chat.NAME, spec.protocol) | spec.extra | fields
    if "max_completion_tokens" in body and "max_tokens" not in fields:
        body.pop("max_tokens", None)
    own_names = {"max_tokens": protocol.LIMIT, "stop": protocol.STOP}
    for name in spec.drop:
        body.pop(own_names.get(name, name), None)
    if _SCHEMA_FIELDS & {*spec.drop}:
        protocol.take_schema(body)
    unset = options.default_limit or (spec.own_limit is None and not fields.keys() & {*LIMITS})
    whole = replace(protocol.options_of(body), limit_set_by=options.limit_set_by, default_limit=unset)
    return Request(request.messages, whole)
