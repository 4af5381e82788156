"""Seeded simulators of labelled payments, for demos, tests and benchmarks."""

from gpufraud.data.simulate.handbook import simulate_handbook
from gpufraud.data.simulate.ieee_cis import simulate_ieee_cis

__all__ = ["simulate_handbook", "simulate_ieee_cis"]
