"""One validated description of a run. Presets are such files."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from gpufraud.durations import parse_duration
from gpufraud.errors import InputError

LONGEST_CONFIG = 1 << 20
MOST_VALUES = 200_000
_PACKAGE = Path(__file__).parent
# The wheel holds the presets inside the package, a checkout beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def in_home(file: str | Path) -> Path:
    """With `~/` spelt out. A name that only begins with a tilde is left alone."""
    return Path(file).expanduser() if Path(file).parts[:1] == ("~",) else Path(file)


def _as_list(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else [value]


def _checked_duration(text: str) -> str:
    parse_duration(text)
    return text


def _checked_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding, such as cp1252 or utf-16") from None
    return name


def _seconds_if_bare(value: Any) -> Any:
    return f"{value}s" if str(value).replace(".", "", 1).isdigit() else value


def _value_as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


Names = Annotated[list[str], BeforeValidator(_as_list)]
Text = Annotated[str, BeforeValidator(_value_as_text, json_schema_input_type=str | float | bool)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
Duration = Annotated[str, AfterValidator(_checked_duration)]
Window = Annotated[str, AfterValidator(lambda w: w if w == "all" else _checked_duration(w))]
Share = Annotated[float, Field(gt=0, le=1)]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _suggest_key(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                close[:0] = [
                    f"{name}.{key}"
                    for name, field in cls.model_fields.items()
                    if key in getattr(field.annotation, "model_fields", ())
                ]
                hint = f"did you mean {close[0]!r}?" if close else "see docs/configuration.md"
                raise ValueError(f"unknown setting {key!r}; {hint}")
        return given


class SideFile(Section):
    file: str
    key: str | None = None  # the column to join on; by default the id


class Simulation(Section):
    days: int = 183
    customers: int = 5000
    terminals: int = 10000
    seed: int = 0


class Aggregate(Section):
    """Statistics of a group, learnt once and frozen."""

    of: Names
    by: Names
    stats: Annotated[list[Literal["mean", "std", "distinct"]], BeforeValidator(_as_list)]


class History(Section):
    """Statistics of an entity's past. `of` names columns, or the roles `amount` and `label`."""

    stats: Names
    of: Names = []
    by: Names = []  # by default every entity, discovered ones included
    over: Annotated[list[Window], BeforeValidator(_as_list)] = ["all"]
    where: str | None = None


class Discovery(Section):
    enabled: bool | None = None  # by default, when no entities are given
    max_entities: int = Field(default=16, ge=1)
    max_columns: int = Field(default=4, ge=1)
    max_ratios: int = Field(default=4, ge=0)


class Cleaning(Section):
    """Each rule drops features. `null` or `false` switches one off."""

    leak_auc: Share | None = 0.98
    time_correlation: Share | None = 0.99
    max_missing: Share | None = 0.999
    max_one_value: Share | None = 0.9995
    duplicates: bool = True
    max_vif: Annotated[float, Field(gt=1)] | None = None
    block_correlation: Share | None = None
    min_time_consistency: Share | None = None
    max_adversarial_auc: Share | None = None
    min_group_gain: Share | None = 0.01
    importance_kept: Share | None = 0.99

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _false_is_off(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        is_off = value is False or value in ("off", "no")
        return None if is_off and info.field_name != "duplicates" else value


class Search(Section):
    budget: Annotated[
        Duration, BeforeValidator(_seconds_if_bare, json_schema_input_type=str | float)
    ] = "300s"
    trials: Annotated[int, Field(ge=1)] | None = None  # replaces the budget
    seed: int = Field(default=0, ge=0, lt=2**31)
    validation: Literal["month-group-kfold", "forward", "prequential", "stratified"] = (
        "month-group-kfold"
    )
    folds: int = Field(default=6, ge=2)
    objective: Literal["roc_auc", "average_precision", "recall_at_fpr", "card_precision"] = (
        "average_precision"
    )
    cards_per_day: int = Field(default=100, ge=1)  # the k of card precision@k
    final: Literal["refit", "fold-average"] = "refit"
    legit_share: Share | None = None  # by default chosen from the number of frauds
    soften_bursts: bool = True
    max_trees: int = Field(default=2000, ge=1)
    parallel: Annotated[int, Field(ge=1)] | None = None
    scheduler: str | None = None
    driver_rows: int = Field(default=200_000, ge=1000)  # of parts on a cluster; see clusters.md
    xgboost: dict[str, Any] = {}  # fixed settings, which the search leaves alone


class Decision(Section):
    """When to review. Give one of the first three; the default is 1% false positives."""

    false_positive_rate: Share | None = None
    reviews_per_day: Annotated[float, Field(gt=0)] | None = None
    review_cost: Annotated[float, Field(gt=0)] | None = None  # in the amount's currency
    decline_false_positive_rate: Share | None = None

    @pydantic.model_validator(mode="after")
    def _one_rule(self) -> Self:
        rules = (self.false_positive_rate, self.reviews_per_day, self.review_cost)
        if sum(rule is not None for rule in rules) > 1:
            raise ValueError("give only one of false_positive_rate, reviews_per_day, review_cost")
        return self


class Config(Section):
    name: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9_.-]{0,48}[a-z0-9])?$")] = "model"
    device: Literal["auto", "cpu", "cuda"] = "auto"

    files: Names = []
    side_files: list[SideFile] = []
    simulate: Simulation | None = None
    encoding: Annotated[str, AfterValidator(_checked_encoding)] = "utf-8"
    decimal: Literal[".", ","] | None = None
    drop_identical_rows: bool = False

    label: str | None = None
    time: Names = []
    time_unit: Literal["us", "ms", "s", "m", "h", "d"] | None = None
    time_format: str | None = None
    id: str | None = None
    amount: str | None = None
    categories: Names = []
    ignore: Names = []
    keep: Names = []

    fraud_values: Texts = []
    unknown_values: Texts = []
    blank_is_legitimate: bool = False
    labels: str | None = None
    label_delay: Duration = "30d"
    label_time: str | None = None
    labels_as_of: Text | None = None  # a time, or "final"
    declined: str | None = None
    train_from: Text | None = None  # earlier rows feed history only

    derived: dict[str, Text] = {}
    helpers: dict[str, Text] = {}  # derived columns that are not features themselves
    entities: dict[str, Annotated[Names, Field(min_length=1)]] = {}
    frequencies: list[Names] = []
    aggregates: list[Aggregate] = []
    history: list[History] | None = None  # by default a standard set for every entity
    extra_history: list[History] = []
    # An Isolation Forest of these columns, or of all numbers.
    anomaly_score: bool | Names = Field(default=False, union_mode="left_to_right")
    skip_absent: bool = False

    discovery: Discovery = Field(default_factory=Discovery)
    cleaning: Cleaning = Field(default_factory=Cleaning)
    search: Search = Field(default_factory=Search)
    decision: Decision = Field(default_factory=Decision)

    @property
    def delay(self) -> int:
        return parse_duration(self.label_delay)

    def updated(self, settings: Mapping[str, Any]) -> "Config":
        """A copy with settings replaced. Keys may be dotted, as in `search.seed`."""
        document = self.model_dump()
        for key, value in settings.items():
            *sections, last = key.split(".")
            place = document
            for section in sections:
                if not isinstance(place.get(section), dict):
                    place[section] = {}
                place = place[section]
            place[last] = value
        return validate_config(document, "settings")

    def located(self, folder: Path) -> "Config":
        """A copy whose relative file names point into `folder`."""

        def path(file: str) -> str:
            return str(folder / in_home(file))

        sides = [{"file": path(side.file), "key": side.key} for side in self.side_files]
        files, labels = list(map(path, self.files)), self.labels and path(self.labels)
        return self.updated({"files": files, "side_files": sides, "labels": labels})


def validate_config(document: Any, origin: str) -> Config:
    try:
        return Config.model_validate(document)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        message = first["msg"].removeprefix("Value error, ")
        if place == "name":
            message = "use up to 50 lower-case letters and digits, with - _ . between them"
        raise InputError(": ".join(filter(None, (origin, place, message)))) from None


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
