"""BentoML's model store, written in its own layout by our own code, for crash safety.

BentoML copies a model into place file by file, so a crash can leave half of one. Here a folder
enters and leaves the store by one rename. While a change is under way it has a folder in `pending`,
by which `sweep` finishes or undoes it after a crash. Callers hold the ledger's write lock.
"""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Container
from datetime import UTC, datetime
from pathlib import Path

from gpufraud import __version__
from gpufraud.registry.keys import fingerprint, remove_key
from gpufraud.registry.location import private_file, private_folder
from gpufraud.registry.version import BENTOML_INFO, seal

Writer = Callable[[Path, str], None]  # fills a folder for a version such as "payments:3"


class ModelStore:
    def __init__(self, own_folder: Path) -> None:
        self._models, self._pending = own_folder.parent / "models", own_folder / "pending"
        self._bentos = own_folder.parent / "bentos"

    def path(self, name: str, folder: str) -> Path:
        return self._models / name / folder

    def bentos_with(self, tag: str) -> list[str]:
        """A Bento built here has no copy of its model until it is exported."""
        files = sorted(self._bentos.glob("*/*/bento.yaml"))
        return [":".join(file.parts[-3:-1]) for file in files if tag.encode() in file.read_bytes()]

    def add(self, name: str, number: int, write: Writer, withheld_key: str | None) -> str:
        """Returns the new folder's name, which is the version in BentoML's tag."""
        # A Bento finds its model by tag, and another machine may have its own `name:3`.
        folder = f"{number}-{secrets.token_hex(6)}"
        staged = self.mark(name, folder) / "new"
        write(private_folder(staged), f"{name}:{number}")
        if withheld_key:
            remove_key(staged)
        seal(staged, name, number, withheld_key and fingerprint(withheld_key))
        (staged / BENTOML_INFO).write_text(_bentoml_info(name, folder))
        for file in staged.iterdir():
            _flush(private_file(file))
        _flush(staged)
        target = self.path(name, folder)
        private_folder(target.parent)
        staged.rename(target)
        _flush(target.parent)
        return folder

    def mark(self, name: str, folder: str) -> Path:
        """Have the next `sweep` remove this folder, unless the ledger lists it then."""
        marker = self._pending / f"{name}@{folder}"
        marker.mkdir(parents=True, exist_ok=True)
        return marker

    def sweep(self, registered: Container[tuple[str, str]]) -> None:
        for marker in list(self._pending.glob("*@*")):
            name, _, folder = marker.name.partition("@")
            path = self.path(name, folder)
            if (name, folder) not in registered and path.exists():
                path.rename(marker / "old")
            # BentoML works this file out again when it is absent.
            (path.parent / "latest").unlink(missing_ok=True)
            shutil.rmtree(marker)


def _bentoml_info(name: str, folder: str) -> str:
    """JSON is valid YAML. Without a `module`, BentoML imports nothing on the model's behalf."""
    info = {
        "name": name,
        "version": folder,
        "module": "",
        "labels": {},
        "options": {},
        "metadata": {},
        "context": {"framework_name": "gpufraud", "framework_versions": {"gpufraud": __version__}},
        "signatures": {},
        "api_version": "v1",
        "creation_time": datetime.now(UTC).isoformat(),
    }
    return json.dumps(info, indent=1)


def _flush(path: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder, or flush a file opened for reading
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
