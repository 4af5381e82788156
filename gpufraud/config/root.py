"""The whole config: roles, labels and every section."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, Field

from gpufraud.config.data import SideFile, Simulation
from gpufraud.config.decision import Costs, Decision
from gpufraud.config.features import Aggregate, Cleaning, Discovery, HistorySpec
from gpufraud.config.fields import (
    Duration,
    Names,
    Section,
    Text,
    Texts,
    checked_encoding,
    in_home,
    is_frame_name,
)
from gpufraud.config.search import Search
from gpufraud.durations import parse_duration
from gpufraud.errors import InputError


class Config(Section):
    name: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9_.-]{0,48}[a-z0-9])?$")] = "model"
    device: Literal["auto", "cpu", "cuda"] = "auto"

    files: Names = []
    side_files: list[SideFile] = []
    simulate: Simulation | None = None
    encoding: Annotated[str, AfterValidator(checked_encoding)] = "utf-8"
    decimal: Literal[".", ","] | None = None
    drop_identical_rows: bool = False
    item_rows: bool | None = None  # whether rows with one id and time are an order's items

    label: str | None = None
    time: Names = []
    time_unit: Literal["us", "ms", "s", "m", "h", "d"] | None = None
    time_format: str | None = None
    date_format: str | None = None  # of other dates, where neither they nor the time settle it
    id: str | None = None
    amount: str | None = None
    currency: str | None = None  # the column; by default found by its values
    # The worth of one unit of each currency, or the column that has it.
    rates: dict[Text, Annotated[float, Field(gt=0, allow_inf_nan=False)]] | str | None = None
    categories: Names = []
    ignore: Names = []
    keep: Names = []
    clear_columns: Names | None = None  # kept unhashed for `monitor`; by default found

    fraud_values: Texts = []
    unknown_values: Texts = []
    blank_is_legitimate: bool = False
    labels: str | None = None
    labels_id: str | None = None  # this and `verdict` are columns of that file
    verdict: str | None = None
    label_delay: Duration = "30d"
    label_time: str | None = None
    labels_as_of: Text | None = None  # a time, or "final"
    declined: str | None = None
    declined_values: Texts = []
    train_from: Text | None = None  # earlier rows feed history only

    derived: dict[str, Text] = {}
    helpers: dict[str, Text] = {}  # derived columns that are not features themselves
    entities: dict[str, Annotated[Names, Field(min_length=1)]] = {}
    frequencies: list[Names] = []
    aggregates: list[Aggregate] = []
    history: list[HistorySpec] | None = None  # by default a standard set for every entity
    extra_history: list[HistorySpec] = []
    # An Isolation Forest of these columns, or of all numbers.
    anomaly_score: bool | Names = Field(default=False, union_mode="left_to_right")
    skip_absent: bool = False

    discovery: Discovery = Field(default_factory=Discovery)
    cleaning: Cleaning = Field(default_factory=Cleaning)
    search: Search = Field(default_factory=Search)
    decision: Decision = Field(default_factory=Decision)
    costs: Costs | None = None

    @property
    def delay(self) -> int:
        return parse_duration(self.label_delay)

    @property
    def prices(self) -> Costs | None:
        """The `costs` block, for which `decision.review_cost` is short."""
        review = self.decision.review_cost
        return self.costs or (Costs(review=review) if review else None)

    def updated(self, settings: Mapping[str, Any]) -> "Config":
        """A copy with settings replaced. Keys may be dotted, as in `search.seed` or
        `side_files.0.key`."""
        document = self.model_dump()
        for key, value in settings.items():
            *sections, last = key.split(".")
            place = document
            for section in sections:
                if isinstance(place.get(section), list) and section == "side_files":
                    place = dict(zip(map(str, count()), place[section], strict=False))
                    if sections[-1] not in place:
                        raise InputError(f"{key}: there is no such side file; the first is 0")
                    continue
                if not isinstance(place.get(section), dict):
                    place[section] = {}
                place = place[section]
            place[last] = value
        return validate_config(document, "settings")

    def located(self, folder: Path) -> "Config":
        """A copy whose relative file names point into `folder`."""

        def path(file: str) -> str:
            return file if is_frame_name(file) else str(folder / in_home(file))

        sides = [side.model_dump() | {"file": path(side.file)} for side in self.side_files]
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
