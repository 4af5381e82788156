"""How much input is too much. Each limit is far above real use, and checked before the work."""

import sys
from contextlib import suppress
from pathlib import Path

from gpufraud.errors import InputError

MOST_COLUMNS = 20_000
LONGEST_LINE = 1 << 22
MOST_ARCHIVED_FILES = 10_000
MOST_EXPANSION = 200  # real exports shrink by 3 to 30 times
ALWAYS_FITS = 1 << 26
BYTES_PER_CELL = 8  # the least that a run needs: a float32 as read, and its typed copy


def free_memory() -> int:
    import psutil

    free = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used, cap = process.memory_info(), process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            free.append(cap - used.vms)
        with suppress(OSError, ValueError):  # outside a container there is no such number
            free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    return max(0, min(free))


def check_memory(origin: str, needed: float) -> None:
    if needed > ALWAYS_FITS and needed > (free := free_memory()):
        raise InputError(
            f"{origin} needs at least {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is "
            "free. Export fewer columns or months, or split it into a folder of parts and tune "
            "on a Dask cluster with --scheduler"
        )


def check_expansion(origin: str, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_FITS, MOST_EXPANSION * packed):
        raise InputError(
            f"{origin} unpacks to more than {MOST_EXPANSION} times its size; if it is a real "
            "export, unpack it first"
        )
