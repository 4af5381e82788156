"""Reading an index into memory in the background.

After a restart, every key's first payment would otherwise wait for the disk several times.
"""

import mmap
import os
from collections.abc import Iterator, Sequence

import numpy as np

from gpufraud.serving.state.index.rows import IDS
from gpufraud.serving.state.index.segments import Segment, arrays

_STEP_BYTES = 4 << 20
_SHARE_OF_MEMORY = 0.5  # more would push out what was read before


def warming(segments: Sequence[Segment], done: Sequence[Segment]) -> Iterator[None]:
    """Reads a few megabytes at each step: of the segments that are not `done`, what a new payment
    needs, as far as there is room."""
    room = _SHARE_OF_MEMORY * os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    needed = [
        ("/columns/" in name, -place, segment, values)
        for place, segment in enumerate(segments)
        for name, values in arrays(segment.layers).items()
        if not name.startswith(f"{IDS}/") or name == f"{IDS}/keys"
    ]
    for _, _, segment, values in sorted(needed, key=lambda own: own[:2]):  # keys, then the newest
        room -= values.nbytes
        if room > 0 and not any(segment is own for own in done):
            data = values.reshape(-1).view(np.uint8)
            for start in range(0, len(data), _STEP_BYTES):
                # One byte of each page. NumPy lets other threads run meanwhile.
                data[start : start + _STEP_BYTES : mmap.PAGESIZE].max()
                yield
