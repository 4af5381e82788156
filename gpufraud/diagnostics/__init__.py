"""Checks of an installation, and of a GPU against the CPU."""
