"""From a SOURCE (a config, a preset's name, a data file or a frame) to a config and its data."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpufraud.config import PRESETS, Config, Search, in_home, preset_names, read_config
from gpufraud.data.hashing import Hasher
from gpufraud.data.infer.roles import words
from gpufraud.data.load import TrainingData
from gpufraud.data.notes import check_labels, reading_notes
from gpufraud.errors import InputError
from gpufraud.progress import Progress
from gpufraud.training.backend import IN_PROCESS, Backend

_DATA_SETTINGS = ("files", "side_files", "simulate", "labels", "labels_as_of")


def configure(
    source: Any,
    data: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    earlier: Mapping[str, Any] | None = None,
) -> tuple[Config, Any]:
    """The config, and the frame to use in place of its files, if one was given.

    `earlier` is the config of a version to retrain; the source then only supplies the data.
    """
    config, frame = _from_source(source, in_home(data) if data else None)
    if earlier:
        own = config.model_dump()
        config = Config().updated({**earlier, **{key: own[key] for key in _DATA_SETTINGS}})
    return config.updated(_as_settings(options or {})), frame


def read_training_data(
    config: Config,
    frame: Any,
    hash_key: str,
    progress: Progress,
    needs_label: bool = True,
    backend: Backend = IN_PROCESS,
) -> TrainingData:
    data = backend.read(config, frame, Hasher(hash_key), progress, needs_label)
    for note in reading_notes(data):
        progress.note(note)
    if needs_label:
        check_labels(data.table)
    return data


def _from_source(source: Any, data: Path | None) -> tuple[Config, Any]:
    if isinstance(source, Config):
        return source.located(data) if data else source, None
    if isinstance(source, Mapping):
        return _from_source(Config().updated(source), data)
    if not isinstance(source, str | Path):
        return Config(), source
    path = in_home(source)
    if source in preset_names() and not path.is_file():
        config = read_config(PRESETS / f"{source}.yaml").located(data or Path())
        for file in config.files:
            if not Path(file).exists():
                raise InputError(f"{file} does not exist; give the preset's folder with --data")
        return config, None
    if not path.exists():
        raise InputError(f"{path} is no file, and no preset ({', '.join(preset_names())})")
    stem = words(path.resolve().name.lower().partition(".")[0])[:50]
    name = "-".join(re.findall(r"[a-z0-9]+", stem))
    if path.suffix.lower() not in (".yaml", ".yml"):
        return Config().updated({"name": name or "model", "files": [str(path)]}), None
    config = read_config(path)
    named = {} if "name" in config.model_fields_set else {"name": name or "model"}
    return config.located(data or path.parent).updated(named), None


def _as_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options are config keys, the search's keys without their prefix, or `entity`."""
    settings: dict[str, Any] = {}
    for key, value in options.items():
        if key in ("entity", "entities") and not isinstance(value, Mapping):
            given = [value] if isinstance(value, str) else value
            keys = [k.split(",") if isinstance(k, str) else list(k) for k in given]
            settings["entities"] = {"+".join(parts): parts for parts in keys}
        else:
            value = str(value) if isinstance(value, Path) else value
            settings[f"search.{key}" if key in Search.model_fields else key] = value
    if "search.budget" in settings:
        if settings.get("search.trials") is not None:
            raise InputError("give either --budget or --trials, not both")
        settings["search.trials"] = None
    return settings
