"""The indexer: one large job on an index, which a worker starts as a process of its own."""

import os
import sys
import threading
from pathlib import Path

from gpufraud.errors import InputError
from gpufraud.serving.state.index.folder import LAYOUT, IndexFolder
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.stores import open_store


def _end_with_the_worker() -> None:
    os.read(0, 1)
    os._exit(1)


def main(job: str, name: str, path: str) -> None:
    threading.Thread(target=_end_with_the_worker, daemon=True).start()
    os.nice(5)  # requests come first
    layout = Layout.parse(Path(path, LAYOUT).read_bytes())
    folder = IndexFolder(open_store(name), layout, None, Path(path))
    if job == "verify":
        folder.verify()
    elif job == "update":
        folder.update(here=True)
    else:
        folder.tidy(here=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except InputError as error:
        sys.exit(str(error))
