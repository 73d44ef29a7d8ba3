"""The page's charts. They come from the manifest, so they count every row."""

from collections.abc import Mapping
from typing import NamedTuple

from misstep.labelling.inject.options import POSITIONS
from misstep.release.manifest import Manifest

MAX_BARS = 8
_TONES = {"successes": "good", "natural_failures": "bad", "injected_failures": "bad", "failures": "main"}
_TITLES = {"failures": "labelled"}
_ALWAYS = ("successes", "failures", "unresolved")
_NOT_IN_THE_FUNNEL = ("confirmed", "confirmed_natural", "consensus", "source", "mistakes")


class Bar(NamedTuple):
    name: str
    value: float
    tone: str = "main"


def number(value: float) -> str:
    """Whole from 100 up; below that, three figures."""
    return f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.3g}'):.8f}".rstrip("0").rstrip(".")


def funnel(manifest: Manifest) -> list[Bar]:
    """The outcomes come last. A stage that counted nothing is left out."""
    counts = dict(manifest.counts)
    if ungraded := manifest.ungraded:
        counts |= {"natural_failures": counts["natural_failures"] - ungraded, "ungraded": ungraded}
    names = sorted(counts, key=lambda name: name in ("failures", "unresolved"))
    return [
        Bar(_TITLES.get(name, name.replace("_", " ")), counts[name], _TONES.get(name, "plain"))
        for name in names
        if name not in _NOT_IN_THE_FUNNEL and (counts[name] or name in _ALWAYS)
    ]


def ranked(counts: Mapping[str, float]) -> list[Bar]:
    bars = sorted((Bar(*pair) for pair in counts.items() if pair[1]), key=lambda bar: (-bar.value, bar.name))
    if len(bars) <= MAX_BARS:
        return bars
    rest = bars[MAX_BARS - 1 :]
    return [*bars[: MAX_BARS - 1], Bar(f"{len(rest):,} others", sum(bar.value for bar in rest), "plain")]


def balance(manifest: Manifest) -> dict[str, list[Bar]]:
    width = 100 // POSITIONS
    positions = {f"{start}-{start + width}%": 0 for start in range(0, 100, width)}
    positions |= manifest.balance.get("position", {})
    return {
        "domain": ranked({name: counts.get("failures", 0) for name, counts in manifest.domains.items()}),
        **{name: ranked(manifest.balance.get(name, {})) for name in ("origin", "mode", "agent")},
        "position": [Bar(*pair) for pair in positions.items()],
    }


def tokens_by_stage(manifest: Manifest) -> list[Bar]:
    stages = manifest.cost.stages.items()
    return ranked({name: spent["prompt_tokens"] + spent["completion_tokens"] for name, spent in stages})
