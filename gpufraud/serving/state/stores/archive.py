"""A folder that every host mounts, with the blocks that Redis keeps only the headers of."""

import os
from pathlib import Path

from gpufraud.serving.state.stores.blocks import HEADER_BYTES


class Archive:
    """Failures are `OSError`s."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, header: bytes) -> bytes:
        return self._file(header).read_bytes()

    def write(self, data: bytes) -> None:
        self._put(self._file(data), data)

    def delete(self, header: bytes) -> None:
        self._file(header).unlink(missing_ok=True)

    def new_token(self) -> str:
        """Leaves a sign by which another host can tell that it sees this very folder."""
        self._put(self.folder / "tokens" / (token := os.urandom(8).hex()), b"")
        return token

    def has_token(self, token: str) -> bool:
        return (self.folder / "tokens" / token).exists()

    def _file(self, data: bytes) -> Path:
        name = data[2:HEADER_BYTES].hex()  # the mark and the checksum
        return self.folder / name[:2] / name

    def _put(self, path: Path, data: bytes) -> None:
        for folder in self.folder, path.parent:
            folder.mkdir(mode=0o700, exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(4).hex()}")
        with os.fdopen(os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        # The server is about to drop its copy, so the name must outlast a power cut too.
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
