"""Distances on the Earth, for derived columns and history alike."""

from typing import Any

from gpufraud.engine import Array

EARTH_KM = 6371.0


def great_circle_km(xp: Any, here: Array, there: Array, across: Array) -> Array:
    """The haversine formula, for two latitudes and the difference in longitude, in radians."""
    chord = xp.sin((here - there) / 2) ** 2 + xp.cos(here) * xp.cos(there) * xp.sin(across / 2) ** 2
    return 2 * EARTH_KM * xp.arcsin(xp.sqrt(xp.minimum(abs(chord), 1.0)))
