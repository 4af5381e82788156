"""Settings for where rows come from."""

from gpufraud.config.fields import Section


class SideFile(Section):
    file: str
    key: str | None = None  # the column to join on; by default the id


class Simulation(Section):
    days: int = 183
    customers: int = 5000
    terminals: int = 10000
    seed: int = 0
