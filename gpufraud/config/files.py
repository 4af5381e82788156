"""Configs as YAML files, and the presets."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from gpufraud.config.root import Config, validate_config
from gpufraud.errors import InputError

LONGEST_CONFIG = 1 << 20
MOST_VALUES = 200_000
_PACKAGE = Path(__file__).parents[1]
# The wheel holds the presets inside the package, a checkout beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _Loader(yaml.SafeLoader):
    """Refuses what YAML would take in silence: a key given twice, and aliases that multiply."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """As in YAML 1.2, `No` and `007` are text: they may be a column or a label."""
        is_text = kind is yaml.ScalarNode and re.fullmatch(r"(?i)yes|no|on|off|0\d+", value)
        return self.DEFAULT_SCALAR_TAG if is_text else super().resolve(kind, value, implicit)

    def construct_document(self, node: yaml.Node) -> Any:
        waiting = [node]
        for _ in range(MOST_VALUES):
            if not waiting:
                return super().construct_document(node)
            each = waiting.pop()
            if isinstance(each, yaml.MappingNode):
                keys = Counter(str(key.value) for key, _ in each.value if key.id == "scalar")
                if twice := [key for key, count in keys.items() if count > 1]:
                    raise ValueError(f"the key {twice[0]!r} is given twice")
                waiting += [part for pair in each.value for part in pair]
            elif isinstance(each, yaml.SequenceNode):
                waiting += each.value
            if len(waiting) > MOST_VALUES:
                break
        raise ValueError(f"it has more than {MOST_VALUES:,} values")


def parse_yaml(text: str | bytes, origin: str) -> Any:
    if len(text) > LONGEST_CONFIG:
        raise InputError(f"{origin} is over 1 MB, which is too long for a config")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        raise InputError(f"{origin}{line} is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def read_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            document = parse_yaml(file.read(LONGEST_CONFIG + 1), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold settings, one to a line, as in files: [payments.csv]")
    return validate_config(document, str(path))


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))
