"""What `gpufraud serve` runs, since an installed package has no `bento` folder."""

import tempfile

from gpufraud.serving.http import bentoml_internals, supervisor
from gpufraud.serving.service import create_service

service = create_service()


def run(host: str, port: int) -> None:
    # Empty, or workers would import the user's own `queue.py` in place of Python's.
    with tempfile.TemporaryDirectory(prefix="gpufraud-") as folder:
        try:
            bentoml_internals.serve(service, f"{__name__}:service", folder, host, port)
        finally:
            supervisor.finish()
