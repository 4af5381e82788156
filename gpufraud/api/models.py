"""Look at the registry and move its aliases. Quick to import, so that `models list` is quick."""

from pathlib import Path

from gpufraud.errors import InputError
from gpufraud.registry import Registry, Version
from gpufraud.registry.results import (
    AliasedVersion,
    Deleted,
    Event,
    Exported,
    Imported,
    ListedVersion,
    ShownVersion,
)


def list_models(name: str | None = None) -> list[ListedVersion]:
    """Every version of one name or of all, with its holdout figures.

    >>> [(row.model, row.aliases) for row in gpufraud.list_models()]
    [('payments:1', ['production']), ('payments:2', ['candidate'])]
    """
    registry = Registry()
    return [
        _listed(version, created)
        for each in ([name] if name else registry.names())
        for version, created in registry.versions(each).items()
    ]


def show_model(model: str) -> ShownVersion:
    """Check a version's files, and give its card: config, data fingerprint, metrics and libraries.

    >>> shown = gpufraud.show_model("payments@candidate")
    >>> shown.model, shown.config["label"]
    ('payments:2', 'TX_FRAUD')
    """
    version = Registry().resolve(model)
    version.verify()
    fields = _aliased(version) | vars(version.card)
    return ShownVersion(**fields, tag=version.tag, path=str(version.path))


def model_history(name: str) -> list[Event]:
    """Who did what to this name, when and why; oldest first.

    >>> [(event.action, event.number) for event in gpufraud.model_history("payments")]
    [('register', 1), ('register', 2)]
    """
    return Registry().history(_plain(name))


def model_key(name: str) -> str:
    """The name's secret hash key, for GPUFRAUD_HASH_KEY where its exports and Bentos lack it.

    >>> len(gpufraud.model_key("payments"))
    32
    """
    registry = Registry()
    registry.versions(_plain(name))  # an unknown name must not be given a new key
    return registry.hash_key(name)


def rollback(name: str, reason: str = "") -> AliasedVersion:
    """Give production back to the version that had it before. There is no gate.

    >>> gpufraud.promote("payments:2").previous
    'payments:1'
    >>> gpufraud.rollback("payments", reason="too many reviews").model
    'payments:1'
    """
    return _aliased(Registry().rollback(_plain(name), reason))


def unalias(model: str, reason: str = "") -> AliasedVersion:
    """Remove the alias in `NAME@alias`. The version stays.

    >>> gpufraud.unalias("payments@candidate").aliases
    []
    """
    name, _, alias = model.partition("@")
    if not alias:
        raise InputError(f"name the alias to remove, as in {name.partition(':')[0]}@candidate")
    return _aliased(Registry().unalias(name, alias, reason))


def delete_model(model: str, reason: str = "") -> Deleted:
    """Delete `NAME:3`, unless an alias, a Bento or a service uses it. The number is not reused.

    >>> gpufraud.delete_model(gpufraud.unalias("payments@candidate").model).model
    'payments:2'
    """
    if ":" not in model:
        raise InputError(f"name one version by its number, as in {model.partition('@')[0]}:3")
    registry = Registry()
    version = registry.resolve(model)
    registry.delete(version, reason)
    return Deleted(model=version.ref)


def export_model(model: str, out: str | Path) -> Exported:
    """Write a version to one zip file, for `import_model` on another machine.

    >>> gpufraud.export_model("payments:2", ".").out
    'payments-2.zip'
    """
    from gpufraud.data.io.files import written_whole
    from gpufraud.registry.archive import write_archive

    version, out = Registry().resolve(model), Path(out).expanduser()
    if out.is_dir():
        out /= f"{version.name}-{version.number}.zip"
    if out.suffix.lower() != ".zip":
        raise InputError(f"{out}: give a folder that exists, or a name that ends in .zip")
    with written_whole(out) as partial:
        write_archive(version, partial)
    return Exported(model=version.ref, out=str(out), key_apart=bool(version.key_fingerprint))


def import_model(file: str | Path, name: str | None = None, reason: str = "") -> Imported:
    """Register an exported version, under its own name or another.

    >>> file = gpufraud.export_model("payments:2", "second.zip").out
    >>> gpufraud.import_model(file, name="copy").model
    'copy:2'
    """
    from gpufraud.registry.archive import import_archive

    version, is_new = import_archive(Path(file).expanduser(), name, reason)
    return Imported(**_aliased(version), new=is_new)


def _listed(version: Version, created: str) -> ListedVersion:
    try:
        card = version.card
    except InputError as error:  # one damaged version must not hide the others
        return ListedVersion(**_aliased(version), created=created, error=str(error))
    return ListedVersion(
        **_aliased(version),
        created=created,
        rows=card.rows,
        period=card.period,
        roc_auc=card.holdout.roc_auc,
        average_precision=card.holdout.average_precision,
    )


def _aliased(version: Version) -> AliasedVersion:
    aliases = Registry().aliases(version.name)
    own = sorted(alias for alias, number in aliases.items() if number == version.number)
    return AliasedVersion(model=version.ref, aliases=own)


def _plain(name: str) -> str:
    if plain := name.replace("@", ":").rpartition(":")[0]:
        raise InputError(f"give the model's name alone: {plain}, not {name}")
    return name
