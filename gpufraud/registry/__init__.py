"""Numbered, immutable versions in BentoML's model store, and a ledger of what that store lacks.

Importing this package loads neither BentoML nor NumPy.
"""

from gpufraud.home import home
from gpufraud.registry.registry import CANDIDATE, PRODUCTION, Registry
from gpufraud.registry.version import Version

__all__ = ["CANDIDATE", "PRODUCTION", "Registry", "Version", "home"]
