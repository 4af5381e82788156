"""A version as one zip file, to move it between machines. Importing only parses data."""

import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from gpufraud.errors import InputError
from gpufraud.registry.registry import Registry
from gpufraud.registry.version import BENTOML_INFO, SEAL, Version

# BentoML would import the module that the first names, and unpickle the second.
_NEVER_IMPORTED = {BENTOML_INFO, "custom_objects.pkl"}


def write_archive(version: Version, file: Path) -> None:
    version.verify()
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for name in SEAL, *version.checksums:
            archive.write(version.path / name, name)


def import_archive(file: Path, name: str | None, reason: str) -> tuple[Version, bool]:
    """The version here, and whether it is new: the same files are not registered twice."""
    registry = Registry()
    with tempfile.TemporaryDirectory() as folder:
        try:
            foreign = _unpacked(file, folder)
            bundle = foreign.load()
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        name = name or foreign.name
        for known in registry.versions(name) if name in registry.names() else ():
            if _is_intact_copy(known, foreign):
                return known, False

        def copy(target: Path) -> None:
            for part in foreign.checksums:
                (target / part).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(foreign.path / part, target / part)

        version, _ = registry.register(
            name,
            bundle,
            write=copy,
            number=foreign.number,
            action="import",
            reason=reason,
            detail=f"was {foreign.ref}, from {file.name}",
        )
    return version, True


def _unpacked(file: Path, folder: str) -> Version:
    try:
        with zipfile.ZipFile(file) as archive:
            archive.extractall(folder)  # keeps every path inside the folder, and makes no links
    except OSError as error:
        raise InputError(f"cannot be unpacked: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(
            f"is damaged, or not from `gpufraud models export` ({error}); export it again"
        ) from None
    version = Version.from_folder(folder)
    for part in version.checksums:
        if Path(part).name.lower() in _NEVER_IMPORTED:
            raise InputError(f"holds {part}, which could run code and is no part of an export")
    return version


def _is_intact_copy(known: Version, foreign: Version) -> bool:
    try:
        if known.checksums != foreign.checksums:
            return False
        known.verify()
    except InputError:
        return False
    return True
