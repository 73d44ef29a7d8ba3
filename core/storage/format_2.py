"""Keeps the receipts that were written before `effort` and the choice of model were in their fingerprints."""

from misstep.labelling.project import Partition
from misstep.labelling.stages import STAGES
from misstep.records.ids import digest
from misstep.storage.partitions import NEEDS, Receipt, Store


def upgrade(store: Store, partition: Partition) -> None:
    """Gives today's fingerprint to each stage that today's recipe made, so that none runs again."""
    made = _made_by_this_recipe(store, partition)
    # Only the replays' receipt tells with what effort the searches were made.
    if store.project.recipe.replay.effort == "thorough" and "replays" not in made:
        made.pop("repairs", None)
    for stage, receipt in made.items():
        fingerprint = store.fingerprint(partition, stage, made)
        if receipt.fingerprint != fingerprint:
            store.write_receipt(partition, stage, receipt.model_copy(update={"fingerprint": fingerprint}))


def is_due(store: Store, domain: str) -> bool:
    """Most recipes have the same fingerprints as before."""
    return any(store.project.also_decided_by(domain, stage) for stage in STAGES)


def _made_by_this_recipe(store: Store, partition: Partition) -> dict[str, Receipt]:
    made: dict[str, Receipt] = {}
    for stage in ("tasks", *STAGES):
        receipt = store.receipt(partition, stage)
        if receipt is None or not made.keys() >= set(NEEDS[stage]):
            continue
        accepted = {store.fingerprint(partition, stage, made)}
        if stage in STAGES:
            version = digest(store.project.decided_by(partition.domain, stage))
            accepted.add(digest(version, [made[need].content for need in NEEDS[stage]]))
        if receipt.fingerprint in accepted:
            made[stage] = receipt
    return made
