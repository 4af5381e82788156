"""Look at the registry and move its aliases. Quick to import, so that `models list` is quick."""

from pathlib import Path
from typing import Any

from gpufraud.errors import InputError
from gpufraud.registry import Registry, Version


def list_models(name: str | None = None) -> list[dict[str, Any]]:
    """Every version of one name or of all, with its holdout figures."""
    registry, rows = Registry(), []
    for each in [name] if name else registry.names():
        for version, created in registry.versions(each).items():
            row = {**_identity(version), "created": created}
            try:
                card = version.card
            except InputError as error:  # one damaged version must not hide the others
                rows.append({**row, "error": str(error)})
                continue
            figures = {key: card.holdout[key] for key in ("roc_auc", "average_precision")}
            rows.append({**row, "rows": card.rows, "period": card.period, **figures})
    return rows


def show_model(model: str) -> dict[str, Any]:
    """A version's card: config, data fingerprint, metrics and library versions."""
    version = Registry().resolve(model)
    version.verify()
    return {**_identity(version), "tag": version.tag, "path": str(version.path), **version.card}


def model_history(name: str) -> list[dict[str, Any]]:
    """Who did what to this name, when and why; oldest first."""
    return Registry().history(_plain(name))


def rollback(name: str, reason: str = "") -> dict[str, Any]:
    """Give production back to the version that had it before. There is no gate."""
    return _identity(Registry().rollback(_plain(name), reason))


def unalias(model: str, reason: str = "") -> dict[str, Any]:
    """Remove the alias in `NAME@alias`. The version stays."""
    name, _, alias = model.partition("@")
    if not alias:
        raise InputError(f"name the alias to remove, as in {name.partition(':')[0]}@candidate")
    return _identity(Registry().unalias(name, alias, reason))


def delete_model(model: str, reason: str = "") -> dict[str, Any]:
    """Delete `NAME:3`, unless an alias or a Bento uses it. Its number is never used again."""
    if ":" not in model:
        raise InputError(f"name one version by its number, as in {model.partition('@')[0]}:3")
    registry = Registry()
    version = registry.resolve(model)
    registry.delete(version, reason)
    return {"model": version.ref}


def export_model(model: str, out: str | Path) -> dict[str, Any]:
    """Write a version to one zip file, for `import_model` on another machine."""
    from gpufraud.data.io.files import written_whole
    from gpufraud.registry.archive import write_archive

    version, out = Registry().resolve(model), Path(out).expanduser()
    if out.is_dir():
        out /= f"{version.name}-{version.number}.zip"
    if out.suffix.lower() != ".zip":
        raise InputError(f"{out}: give a folder that exists, or a name that ends in .zip")
    with written_whole(out) as partial:
        write_archive(version, partial)
    return {"model": version.ref, "out": str(out)}


def import_model(file: str | Path, name: str | None = None, reason: str = "") -> dict[str, Any]:
    """Register an exported version, under its own name or another."""
    from gpufraud.registry.archive import import_archive

    version, is_new = import_archive(Path(file).expanduser(), name, reason)
    return {**_identity(version), "new": is_new}


def _identity(version: Version) -> dict[str, Any]:
    aliases = Registry().aliases(version.name)
    own = sorted(alias for alias, number in aliases.items() if number == version.number)
    return {"model": version.ref, "aliases": own}


def _plain(name: str) -> str:
    if plain := name.replace("@", ":").rpartition(":")[0]:
        raise InputError(f"give the model's name alone: {plain}, not {name}")
    return name
