"""A call's key in the journal, without hashing an agent's whole history again at each call."""

import hashlib

import orjson

from misstep.records.ids import new_hash

_CHUNK = 2**13


class CallKeys:
    """Gives `digest(model, request.decode(), sample)`. It keeps the hash of each beginning of a request."""

    def __init__(self, model: str) -> None:
        self._opening = new_hash(b"[" + orjson.dumps(model) + b',"')
        self._chunks: list[tuple[bytes, hashlib.blake2b]] = []
        """Of the last request: each chunk, and the hash of all up to its end."""

    def of(self, request: bytes, sample: object) -> str:
        """`request` is JSON without line breaks."""
        state, same = self._opening, 0
        for chunk, after in self._chunks:
            if not request.startswith(chunk, same * _CHUNK):
                break
            state, same = after, same + 1
        del self._chunks[same:]
        state = state.copy()
        rest = len(request) - len(request) % _CHUNK
        for start in range(same * _CHUNK, rest, _CHUNK):
            chunk = request[start : start + _CHUNK]
            state.update(_escaped(chunk))
            self._chunks.append((chunk, state.copy()))
        ending = orjson.dumps(sample, option=orjson.OPT_SORT_KEYS)
        state.update(b'%s",%s]' % (_escaped(request[rest:]), ending))
        return state.hexdigest()


def _escaped(json: bytes) -> bytes:
    """As it stands inside a string of JSON."""
    return json.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
