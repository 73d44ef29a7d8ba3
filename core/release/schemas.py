"""The configs of a release. A change here needs a new version, and older releases must still open."""

import pyarrow as pa

from misstep.records.rows import CORE_CONFIGS, RUN_CONFIGS
from misstep.release.views import BRANCH_VIEW_SCHEMAS, VIEW_SCHEMAS

CONFIGS: dict[str, pa.Schema] = CORE_CONFIGS | VIEW_SCHEMAS | BRANCH_VIEW_SCHEMAS

TEXT, INT, FLAG = pa.string(), pa.int64(), pa.bool_()
SINCE_FORMAT_2 = ("chance", "drops", "shape", "steered_by", "mode_source", "explained_mode")
SINCE_FORMAT_2 += ("review", "review_note", "original", "rollouts")


def schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns.items())


def struct(**fields: pa.DataType) -> pa.DataType:
    return pa.struct(fields.items())


def list_of(item: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", item))


_STEPS_1 = pa.field("steps", list_of(struct(index=INT, agent=TEXT, kind=TEXT, content=TEXT, tool_calls=TEXT)))
_ACTION_1 = struct(text=TEXT, calls=list_of(struct(id=TEXT, name=TEXT, arguments=TEXT)))
_ENTRY_1 = struct(
    agent=TEXT,
    kind=TEXT,
    action=_ACTION_1,
    request=TEXT,
    model=TEXT,
    seed=INT,
    began=INT,
    ended=INT,
    edited=FLAG,
    encoding=TEXT,
)
_TAPES_1 = schema(
    run_id=TEXT, domain=TEXT, task_id=TEXT, context=TEXT, hidden=TEXT, tape=list_of(_ENTRY_1), fixed=_ACTION_1
)


def configs_of(version: int) -> dict[str, pa.Schema]:
    if version > 1:
        return CONFIGS
    runs = {name: CONFIGS[name].set(CONFIGS[name].get_field_index("steps"), _STEPS_1) for name in RUN_CONFIGS}
    runs = {name: pa.schema([f for f in own if f.name not in SINCE_FORMAT_2]) for name, own in runs.items()}
    return CONFIGS | runs | {"tapes": _TAPES_1}
