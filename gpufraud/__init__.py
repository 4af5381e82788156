"""From a labelled transaction file to a served fraud model, without peeking at the future."""

import importlib
import os
from typing import Any

from gpufraud.errors import InputError

__version__ = "0.1.0"

# By default XGBoost's threads spin while they wait for each other, which makes training ten times
# slower as soon as another program wants a core. OpenMP reads this when XGBoost is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")

# Loaded on first use, so that `gpufraud --help` does not wait for NumPy.
_MODULES = {
    "tune": "tuning",
    "Run": "tuning",
    "build_features": "features",
    "profile": "analysis",
    "compare": "analysis",
    "simulate": "simulation",
    "load": "scoring",
    "Model": "scoring",
    "list_models": "models",
    "show_model": "models",
    "model_history": "models",
    "rollback": "models",
    "unalias": "models",
    "delete_model": "models",
    "export_model": "models",
    "import_model": "models",
    "compare_versions": "promotion",
    "promote": "promotion",
    "set_thresholds": "thresholds",
    "build_bento": "bento",
    "serve": "serve",
    "ingest": "live",
    "monitor": "live",
    "decisions": "live",
    "doctor": "doctor",
    "init": "starter",
    "config_schema": "starter",
}
__all__ = ["InputError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(f"gpufraud.api.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'gpufraud' has no attribute {name!r}")
