"""The dataset card: a Hub README whose front matter declares the configs."""

import io
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from ruamel.yaml import YAML

from misstep.release.manifest import Manifest
from misstep.storage.files import write_text


def plain(value: object) -> str:
    """Users' and models' text stays text in Markdown, inside a table too."""
    text = " ".join(str(value).split())
    return re.sub(r"([\\`*\[\]<>|#&~!]|(?<!\w)_|_(?!\w))", r"\\\1", text)


def write_card(path: Path, manifest: Manifest) -> None:
    configs: list[dict[str, object]] = [
        {
            "config_name": config,
            # `datasets` caches a local folder by its name and its configs. Without this line it would
            # go on serving an old release as `latest`.
            "description": f"Release {manifest.release}",
            "data_files": [{"split": split, "path": f"data/{config}/{split}-*.parquet"} for split in splits],
        }
        for config, splits in manifest.configs.items()
    ]
    front: dict[str, object] = {
        "pretty_name": " ".join(manifest.name.split()),
        "license": "other",
        "tags": ["agents", "failure-attribution", "misstep"],
    }
    if configs:
        configs[0]["default"] = True
        front["configs"] = configs
    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.dump(front, text)
    templates = Environment(
        loader=PackageLoader("misstep.release", "templates"),
        undefined=StrictUndefined,
        finalize=plain,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    body = templates.get_template("card.md.jinja").render(dict(manifest), ungraded=manifest.ungraded)
    write_text(path, f"---\n{text.getvalue()}---\n\n{body}\n")
