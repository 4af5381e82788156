"""Where the registry lives, and who may read it: its owner alone, since it holds hash keys."""

from contextlib import suppress
from pathlib import Path

from gpufraud.home import home


def ledger_file() -> Path:
    return home() / "registry.sqlite"


def private_folder(folder: Path) -> Path:
    """Make the folder if it is absent, and close it to other users."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _restrict(folder, 0o700)
    return folder


def private_file(file: Path) -> Path:
    """Make the file if it is absent, and close it to other users."""
    # Never opened if it exists: closing a file drops this process's SQLite locks on it.
    with suppress(FileExistsError):
        file.touch(mode=0o600, exist_ok=False)
    _restrict(file, 0o600)
    return file


def _restrict(path: Path, mode: int) -> None:
    if path.stat().st_mode & 0o077:
        with suppress(PermissionError):  # it is another user's, such as a mounted volume
            path.chmod(mode)
