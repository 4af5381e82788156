"""What running services tell the registry: the versions they need, and the fields they are sent."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpufraud.home import home
from gpufraud.registry.location import private_file, private_folder
from gpufraud.registry.version import SEAL, Version


@contextmanager
def pinned(version: Version) -> Iterator[None]:
    """Keep the version from being deleted. The lock ends with its process, however that dies."""
    with (version.path / SEAL).open("rb") as file:
        if sys.platform != "win32":  # there, an open file cannot be removed anyway
            import fcntl

            fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_pinned(version: Version) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        with (version.path / SEAL).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # a damaged version may lack the file
        return isinstance(error, BlockingIOError)
    return False


@dataclass(frozen=True)
class SentFields:
    """The names of the fields that a model's callers send, as they spell them."""

    always: frozenset[str]  # in each of the latest calls
    ever: frozenset[str]

    def save(self, name: str) -> None:
        file = _sent_fields_file(name)
        private_folder(file.parent)
        partial = private_file(file.with_suffix(f".{os.getpid()}"))
        partial.write_text(json.dumps({key: sorted(names) for key, names in vars(self).items()}))
        partial.replace(file)

    @classmethod
    def load(cls, name: str) -> "SentFields | None":
        """None if no service here has had a call for this name."""
        with suppress(OSError, ValueError):
            found = json.loads(_sent_fields_file(name).read_bytes())
            return cls(frozenset(found["always"]), frozenset(found["ever"]))
        return None


def _sent_fields_file(name: str) -> Path:
    return home() / "callers" / f"{name}.json"
