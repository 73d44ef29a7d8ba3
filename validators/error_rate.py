"""A partition with too many errors is not a sample of the agents' behaviour."""

from misstep.storage.partitions import Draft

# A budget stop is intended, and a divergence leaves its case unresolved and is reported.
_NOT_COUNTED = ("budget", "divergence")


def check_error_rate(stage: str, draft: Draft, most: float) -> list[str]:
    counted = {kind: summary for kind, summary in draft.errors.items() if kind not in _NOT_COUNTED}
    if stage == "votes":
        # A judge that cannot fit a trace abstains, and costs no label.
        counted.pop("context_overflow", None)
    errors = sum(summary.count for summary in counted.values())
    total = max((rows for table, rows in draft.rows.items() if table != "checks"), default=0)
    if errors <= most * total:
        return []
    kind, summary = next(iter(counted.items()))
    kinds = ", ".join(f"{each.count} {name}" for name, each in counted.items())
    return [
        f"{errors} of {total} {stage} ended in errors, above max_error_rate ({most:g}): {kinds}. "
        f"The commonest is {kind}: {summary.example}"
    ]
