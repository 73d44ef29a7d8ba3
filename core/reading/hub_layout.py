"""Which files of a Hub dataset make up each config and split. Nothing here touches the network."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from misstep.reading.files import is_data_file
from misstep.records.errors import InputError, suggest

Splits = dict[str, list[str]]
Configs = dict[str, Splits]

_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing", "eval", "evaluation"},
}
_SHARD = re.compile(r"(?:.*/)?data/(\w+)-\d{5}-of-\d{5}[^/]*")
_NOT_DATA = {"dataset_infos.json", "dataset_info.json", "dataset_dict.json", "config.json", "state.json"}


def declared(files: Sequence[str], card: Sequence[dict[str, Any]]) -> Configs:
    """The layout that the card's `configs` give, or else the one that the file names suggest."""
    data = sorted(name for name in files if is_data_file(name) and PurePosixPath(name).name not in _NOT_DATA)
    configs = {str(entry.get("config_name", "default")): _config(data, entry) for entry in card or [{}]}
    return {name: splits for name, splits in configs.items() if splits}


def converted(files: Sequence[str]) -> Configs:
    """The layout of the branch where the Hub keeps its own Parquet copy: `config/split/0000.parquet`."""
    configs: Configs = {}
    for name in sorted(files):
        if found := re.fullmatch(r"([^/]+)/(?:partial-)?([^/]+?)(?:-part\d+)?/[^/]+\.parquet", name):
            configs.setdefault(found[1], {}).setdefault(found[2], []).append(name)
    return configs


def default_config(card: Sequence[dict[str, Any]]) -> str:
    return next((str(entry.get("config_name")) for entry in card if entry.get("default")), "default")


def choose(configs: Configs, repo: str, config: str | None, split: str | None, default: str) -> list[str]:
    if not configs:
        raise InputError(
            f"Hub dataset {repo}: it has no CSV, TSV, JSON, Parquet or xlsx files. Choose another."
        )
    config = config or (default if default in configs else None)
    splits = configs[_one(configs, config, "config", repo)]
    wanted = dict.fromkeys(part.strip() for part in split.split("+")) if split else [None]
    return [name for each in wanted for name in splits[_one(splits, each, "split", repo)]]


def _one(known: dict[str, Any], wanted: str | None, kind: str, repo: str) -> str:
    if wanted is None and len(known) == 1:
        return next(iter(known))
    if wanted is None:
        raise InputError(
            f"Hub dataset {repo}: it has several {kind}s. Set tasks.{kind}. {suggest('', known)}"
        )
    if wanted not in known:
        raise InputError(f"Hub dataset {repo}: there is no {kind} {wanted!r}. {suggest(wanted, known)}")
    return wanted


def _config(files: list[str], entry: dict[str, Any]) -> Splits:
    base = PurePosixPath(str(entry.get("data_dir") or ""))
    given = entry.get("data_files")
    if not given:
        return _by_name([name for name in files if PurePosixPath(name).is_relative_to(base)])
    if isinstance(given, dict) and "path" not in given:
        given = [{"split": split, "path": path} for split, path in given.items()]
    splits: Splits = {}
    for item in _listed(given):
        split, patterns = (
            (item.get("split", "train"), item.get("path")) if isinstance(item, dict) else ("train", item)
        )
        for pattern in _listed(patterns):
            parts = (base / str(pattern)).parts
            names = splits.setdefault(str(split), [])
            names += [name for name in files if _matches(name.split("/"), parts) and name not in names]
    return {split: names for split, names in splits.items() if names}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matches(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """As in a shell: `*` stays within a folder, and `**` crosses any number of them."""
    if not path or not pattern:
        return not path and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(path[at:], pattern[1:]) for at in range(len(path)))
    return fnmatchcase(path[0], pattern[0]) and _matches(path[1:], pattern[1:])


def _by_name(files: list[str]) -> Splits:
    shards: Splits = {}
    named: Splits = {}
    for name in files:
        if shard := _SHARD.fullmatch(name):
            shards.setdefault(shard[1], []).append(name)
        words = set(re.findall("[a-z]+", name.lower()))
        if split := next((split for split, known in _SPLIT_WORDS.items() if words & known), None):
            named.setdefault(split, []).append(name)
    return shards or named or ({"train": files} if files else {})
