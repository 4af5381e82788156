"""`init`: a commented config for a user's files, and the JSON Schema of every config."""

import json
import os
from pathlib import Path
from typing import Any

import yaml

from gpufraud.config import Config
from gpufraud.data.infer.names import is_identifier
from gpufraud.data.io.files import written_whole
from gpufraud.data.schema import Schema
from gpufraud.engine import memory_advice
from gpufraud.errors import InputError
from gpufraud.progress import Progress
from gpufraud.registry import Registry
from gpufraud.training.discovery.export import feature_settings
from gpufraud.training.sources import configure, read_training_data, with_side_tables

_COMMENTS = {
    "name": "The model's name in the registry.",
    "files": "The transactions, relative to this file.",
    "side_files": "More columns, each file joined by its key.",
    "label": "The column that marks frauds.",
    "labels": "The chargeback file. Transactions that are not in it are legitimate.",
    "time": "When each transaction took place.",
    "id": "Recognises retries, and ties later labels to their transaction. '' is none.",
    "amount": "Feeds spending history and the value of fraud caught. '' is none.",
    "declined": "Says which transactions were declined; those are not trained on. '' is none.",
    "label_delay": "How long a chargeback takes to arrive. No feature sees a label sooner.",
    "derived": "Features made from other columns.",
    "helpers": "Columns that keys and history need, and that are no features themselves.",
    "entities": "Whose history to track.",
    "history": "The history features. Without this, tune builds a standard set and searches on.",
    "categories": "Columns whose values are names or codes, not quantities.",
}
_ALWAYS_WRITTEN = ("label", "id", "amount", "label_delay")


def init(
    *files: str | Path,
    out: str | Path | None = None,
    from_model: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Path:
    """Write a config for a transaction file and its side files. `options` are `tune`'s.

    With `from_model`, it has that version's settings, and declares every entity and feature that
    the version found. Files are then optional: by default they are the version's own.

    >>> gpufraud.init("payments.csv", out="first.yaml").name
    'first.yaml'
    """
    if not files and not from_model:
        raise InputError("give a transaction file, then any side files; or a version, with --from")
    version = Registry().resolve(from_model).load() if from_model else None
    source = files[0] if files else version and version.card.config
    data_folder = options.pop("data", None)
    config, frames = configure(source, data_folder, with_side_tables(options, files[1:]), version)
    if version:
        config = config.updated(feature_settings(version, config))
    if frames is not None:
        raise InputError("a config names files; save each data frame as one first")
    path = Path(out or f"{config.name}.yaml")
    if path.suffix.lower() not in (".yaml", ".yml") or path.exists():
        raise InputError(f"{path} exists, or is no .yaml file; choose a new one with --out")
    if version and not files:
        schema = version.schema
    else:
        with memory_advice():
            data = read_training_data(config, None, "init", progress or Progress())
        config, schema = data.config, data.table.schema
    text = _commented(config, schema, path.resolve().parent)
    with written_whole(path) as partial:
        partial.write_text(text, encoding="utf-8")
    return path


def _commented(config: Config, schema: Schema, folder: Path) -> str:
    def relative(file: str) -> str:
        return os.path.relpath(Path(file).resolve(), folder)

    keys = [name for name in schema.columns if is_identifier(name)]
    used = {
        *keys,
        *schema.left_out,
        *(part for parts in config.entities.values() for part in parts),
    }
    found = [n for n, spec in schema.columns.items() if spec.kind == "category" and n not in used]
    settings = config.updated(
        {
            "files": [relative(file) for file in config.files],
            "side_files": [s.model_dump() | {"file": relative(s.file)} for s in config.side_files],
            "labels": config.labels and relative(config.labels),
            "categories": list(dict.fromkeys(config.categories + found)),
        }
    )
    every, changed = settings.model_dump(), settings.model_dump(exclude_defaults=True)
    blocks = ["# Check what was inferred, then run gpufraud tune with this file.\n"]
    for key in every:
        if key in changed or key in _ALWAYS_WRITTEN:
            comment = f"# {_COMMENTS[key]}\n" if key in _COMMENTS else ""
            blocks.append(comment + _as_yaml({key: changed.get(key, every[key])}))
    if keys and not config.entities:
        hint = "Whose history to track. Without this, tune searches for the keys that help.\n"
        blocks.append(_as_comment(hint + _as_yaml({"entities": {key: key for key in keys}})))
    if unused := [name for name in schema.left_out if name not in schema.dates]:
        reasons = "".join(f"  {name}: {schema.left_out[name]}\n" for name in unused)
        blocks.append(_as_comment(f"Left out, unless you list them under `keep`:\n{reasons}"))
    return "\n".join(blocks)


def _as_yaml(setting: dict[str, Any]) -> str:
    has_list = any(isinstance(value, list) for value in setting.values()) or "entities" in setting
    style = None if has_list else False  # None puts a list on one line
    return yaml.safe_dump(
        setting, default_flow_style=style, allow_unicode=True, sort_keys=False, width=200
    )


def _as_comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in text.splitlines())


def config_schema() -> dict[str, Any]:
    """For editors and CI. As in a config, a list of one may be written without its brackets.

    >>> "label_delay" in gpufraud.config_schema()["properties"]
    True
    """

    def lenient(node: dict[str, Any]) -> dict[str, Any]:
        is_list = node.get("type") == "array" and "$ref" not in node["items"]
        return {"anyOf": [node, node["items"]]} if is_list else node

    schema = json.loads(json.dumps(Config.model_json_schema()), object_hook=lenient)
    for rule in schema["$defs"]["Cleaning"]["properties"].values():
        rule.get("anyOf", []).append({"const": False})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
