"""From a SOURCE (a config, a preset's name, a data file or a frame) to a config and its data."""

import re
from collections.abc import Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from gpufraud.config import PRESETS, Config, Search, SideFile, in_home, preset_names, read_config
from gpufraud.config.fields import as_list
from gpufraud.data.hashing import Hasher
from gpufraud.data.infer.ages import is_age
from gpufraud.data.infer.names import words
from gpufraud.data.inputs import Frames, training_reading
from gpufraud.data.io.files import read_source
from gpufraud.data.io.raw import Raw, among
from gpufraud.data.load import TrainingData
from gpufraud.data.notes import check_labels, reading_notes
from gpufraud.data.schema import Side
from gpufraud.data.spelling import Spellings
from gpufraud.errors import InputError
from gpufraud.features.expressions import Expression
from gpufraud.model.bundle import Bundle
from gpufraud.progress import Progress
from gpufraud.training.backend import IN_PROCESS, Backend
from gpufraud.training.discovery.export import entity_settings

_DATA_SETTINGS = ("files", "side_files", "simulate", "labels", "labels_as_of")


def configure(
    source: Any,
    data: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    earlier: Bundle | None = None,
) -> tuple[Config, Any]:
    """The config, and the frame or `Frames` to use in place of its files, if any were given.

    `earlier` is a version to retrain; the source then only supplies the data.
    """
    config, frame = _from_source(source, in_home(data) if data else None)
    options, frames = _with_frames_named(options or {})
    if "side_files" in options:  # first, since other options may name one of them
        config = config.updated({"side_files": options.pop("side_files")})
    if earlier:
        config = _same_problem(earlier, config, Frames(frame, frames))
    return config.updated(_as_settings(options)), Frames(frame, frames) if frames else frame


def with_side_tables(options: Mapping[str, Any], tables: Sequence[Any]) -> dict[str, Any]:
    """The options, with the side tables that a verb got as arguments."""
    listed = as_list(options.get("side_files", []))
    return {**options, "side_files": [*tables, *listed]} if tables else dict(options)


def read_training_data(
    config: Config,
    frame: Any,
    hash_key: str,
    progress: Progress,
    needs_label: bool = True,
    backend: Backend = IN_PROCESS,
    predecessor: Bundle | None = None,
) -> TrainingData:
    """`predecessor` is the version whose live history the new one will take over."""
    spellings = _kept_spellings(predecessor, config) if predecessor else {}
    data = backend.read(config, frame, Hasher(hash_key), progress, needs_label, spellings)
    for note in reading_notes(data):
        progress.note(note)
    if needs_label:
        check_labels(data.table)
    return data


def _kept_spellings(predecessor: Bundle, config: Config) -> Spellings:
    """All but those of columns that a new expression reads: it is written for the new data."""
    known = predecessor.card.config
    old = {*known.get("derived", {}).values(), *known.get("helpers", {}).values()}
    old.update(predecessor.featurizer.derived.values())
    new = {*config.derived.values(), *config.helpers.values()} - old
    is_read = among(name for source in new for name in Expression(source).inputs)
    return {name: own for name, own in predecessor.schema.spellings.items() if not is_read(name)}


def _with_frames_named(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A config holds only text, so each frame gets a name there."""
    named, frames = dict(options), {}

    def as_name(source: Any, name: str) -> str:
        if isinstance(source, str | Path):
            return str(source)
        frames[name] = source
        return name

    def as_side(place: int, side: Any) -> Any:
        name = f"<side table {place + 1}>"
        if isinstance(side, SideFile) or (isinstance(side, Mapping) and "file" not in side):
            return side
        given = side if isinstance(side, Mapping) else {"file": side}
        return {**given, "file": as_name(given["file"], name)}

    if named.get("labels") is not None:
        named["labels"] = as_name(named["labels"], "<labels>")
    if named.get("side_files") is not None:
        named["side_files"] = list(starmap(as_side, enumerate(as_list(named["side_files"]))))
    return named, frames


def _same_problem(earlier: Bundle, given: Config, frames: Frames) -> Config:
    """The version's settings and the entities that it found, with the data of `given`."""
    config = Config().updated(earlier.card.config)
    sides = _kept_sides(config, earlier.schema.sides, given, frames)
    return config.updated(
        {
            **given.model_dump(include=set(_DATA_SETTINGS)),
            "side_files": [side.model_dump() for side in sides],
            **entity_settings(earlier, config),
            # Ages are found again, since the new rows may spell their dates otherwise.
            "derived": {n: text for n, text in config.derived.items() if not is_age(n, text)},
            "search.scheduler": given.search.scheduler,
        }
    )


def _kept_sides(
    earlier: Config, joins: Sequence[Side], given: Config, frames: Frames
) -> list[SideFile]:
    """The side tables that are given, and the earlier ones that they do not replace, by name or
    by columns. A file of an earlier one's name beside the new transactions is its newer export."""
    by_name = {Path(side.file).name: side for side in earlier.side_files}
    join_of = dict(zip((side.file for side in earlier.side_files), joins, strict=True))
    sides, renamed = [], []
    for side in given.side_files:
        settled = by_name.pop(Path(side.file).name, side)
        sides.append(settled.model_copy(update=side.model_dump(exclude_none=True)))
        renamed += [side.file] if settled is side else []
    for file in renamed if by_name else ():
        table = read_source(frames.source(file), training_reading(earlier))
        replaced = (n for n, side in by_name.items() if _is_export_of(join_of[side.file], table))
        by_name.pop(next(replaced, ""), None)
    for name, side in by_name.items():
        newer = [in_home(file).parent / name for file in given.files[:1]]
        file = next((str(path) for path in newer if path.exists()), side.file)
        sides.append(side.model_copy(update={"file": file}))
    return sides


def _is_export_of(side: Side, table: Raw) -> bool:
    names = list(side.columns.values()) if side.columns else side.own_key
    return 2 * sum(table.find(name) is not None for name in names) > len(names)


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
