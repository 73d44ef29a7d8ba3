"""Completes a request with its model's settings, in its model's protocol."""

from dataclasses import replace
from functools import lru_cache

from misstep.models.protocols import PROTOCOLS, chat, translated
from misstep.recipe.models import LIMITS, ModelSpec
from misstep.records import Request
from misstep.records.messages import Options

_SCHEMA_FIELDS = frozenset({"response_format", "json_schema"})


class Sampling:
    def __init__(self, spec: ModelSpec) -> None:
        # An agent asks with the same options again and again. Their equality leaves out the other two values.
        self._completed = lru_cache(256)(lambda options, set_by, default: _completed(spec, options))

    def __call__(self, request: Request) -> Request:
        """The request as it is taped: all but the model's name and the seed. Its own settings come first."""
        own = request.options
        return Request(request.messages, self._completed(own, own.limit_set_by, own.default_limit))


def _completed(spec: ModelSpec, options: Options) -> Options:
    protocol = PROTOCOLS[spec.protocol]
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
    return replace(protocol.options_of(body), limit_set_by=options.limit_set_by, default_limit=unset)
