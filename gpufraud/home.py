"""Where gpufraud keeps its own files."""

import os
from pathlib import Path


def home() -> Path:
    """gpufraud's folder under BENTOML_HOME."""
    given = os.environ.get("BENTOML_HOME") or "~/bentoml"
    return Path(os.path.expandvars(given)).expanduser().absolute() / "gpufraud"
