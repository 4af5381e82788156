"""A version as one zip file, to move it between machines. Importing only parses data."""

import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from gpufraud.errors import InputError
from gpufraud.registry.location import private_file
from gpufraud.registry.registry import Registry
from gpufraud.registry.version import BENTOML_INFO, SEAL, Version

# BentoML would import the module that the first names, and unpickle the second.
_NEVER_IMPORTED = {BENTOML_INFO, "custom_objects.pkl"}
# Exports are not compressed. One that was zipped again shrinks about five times.
_MOST_GROWTH, _MOST_FILES = 30, 100


def write_archive(version: Version, file: Path) -> None:
    version.verify()
    with zipfile.ZipFile(private_file(file), "w", strict_timestamps=False) as archive:
        for name in SEAL, *version.checksums:
            archive.write(version.path / name, name)


def import_archive(file: Path, name: str | None, reason: str) -> tuple[Version, bool]:
    """The version here, and whether it is new: the same files are not registered twice."""
    registry = Registry()
    with tempfile.TemporaryDirectory() as folder:
        try:
            foreign = _unpacked(file, Path(folder))
            bundle = foreign.load()
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        name = name or foreign.name
        for known in registry.versions(name) if name in registry.names() else ():
            if _is_intact_copy(known, foreign):
                return known, False

        def copy(target: Path, _: str) -> None:
            for part in foreign.checksums:
                shutil.copyfile(foreign.path / part, target / part)

        version, _ = registry.register(
            name,
            bundle,
            write=copy,
            number=foreign.number,
            action="import",
            reason=reason,
            detail=f"was {foreign.ref}, from {file.name}",
            key_apart=bool(foreign.key_fingerprint),
        )
    return version, True


def _unpacked(file: Path, folder: Path) -> Version:
    try:
        most_bytes = _MOST_GROWTH * file.stat().st_size
        _check_size([file], most_bytes)
        with zipfile.ZipFile(file) as archive:
            archive.extractall(folder)  # keeps every path inside the folder, and makes no links
        # Arrays are zips too, and loading them unpacks them into memory.
        _check_size(list(filter(zipfile.is_zipfile, folder.glob("*.npz"))), most_bytes)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot be unpacked: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(
            f"is damaged, or not from `gpufraud models export` ({error}); export it again"
        ) from None
    version = Version.from_folder(folder)
    for part in version.checksums:
        if part.lower() in _NEVER_IMPORTED:
            raise InputError(f"holds {part}, which could run code and is no part of an export")
    return version


def _check_size(files: list[Path], most_bytes: int) -> None:
    """By the sizes that the zips declare, which `zipfile` never reads beyond."""
    size = 0
    for file in files:
        with zipfile.ZipFile(file) as archive:
            size += sum(part.file_size for part in archive.infolist())
            if file.suffix != ".npz" and len(archive.infolist()) > _MOST_FILES:
                raise InputError(f"holds over {_MOST_FILES} files, which no export does")
    if size > most_bytes:
        raise InputError(
            f"would unpack to {size / 1e6:,.0f} MB, over {_MOST_GROWTH} times its size, which no "
            "export does; use the file as `gpufraud models export` wrote it"
        )


def _is_intact_copy(known: Version, foreign: Version) -> bool:
    try:
        if known.checksums != foreign.checksums:
            return False
        known.verify()
    except InputError:
        return False
    return True
