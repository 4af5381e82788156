"""One validated description of a run. Presets are such files."""

from gpufraud.config.data import SideFile, Simulation
from gpufraud.config.decision import Costs, Decision
from gpufraud.config.features import Aggregate, Cleaning, Discovery, HistorySpec
from gpufraud.config.fields import in_home, is_frame_name
from gpufraud.config.files import PRESETS, parse_yaml, preset_names, read_config
from gpufraud.config.root import Config, validate_config
from gpufraud.config.search import Search

__all__ = [
    "PRESETS",
    "Aggregate",
    "Cleaning",
    "Config",
    "Costs",
    "Decision",
    "Discovery",
    "HistorySpec",
    "Search",
    "SideFile",
    "Simulation",
    "in_home",
    "is_frame_name",
    "parse_yaml",
    "preset_names",
    "read_config",
    "validate_config",
]
