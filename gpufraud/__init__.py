"""From a labelled transaction file to a served fraud model, without peeking at the future."""

import os

import lazy_loader

__version__ = "0.4.0"

# By default XGBoost's threads spin while they wait for each other, which makes training ten times
# slower as soon as another program wants a core. OpenMP reads this when XGBoost is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")

# The public names are in __init__.pyi. Each loads on first use, so `--help` stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
