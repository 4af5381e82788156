"""What `monitor` returns."""

from typing import Literal

from gpufraud.model.card import Flagged
from gpufraud.record import Record
from gpufraud.serving.monitoring.rule_hits import RuleHits


class Alarm(Record):
    """`value` and `usual` are recalls, shares flagged, or hours of silence."""

    kind: Literal["performance", "flagged", "traffic"]
    text: str
    since: str
    value: float
    usual: float


class Concentration(Record):
    """Recent payments with one value, which has far more than its share of the missed fraud."""

    column: str
    value: str
    since: str  # the first missed one
    rows: int
    approved: int
    frauds: int  # reported so far
    missed: int
    share_of_missed: float


class Caught(Flagged):
    """The figures of the answers whose payments were not declined."""

    rows: int
    frauds: int


class Period(Caught):
    """The figures so far of a period, of a column's value, or of the holdout."""

    share_flagged: float | None
    reported: float | None  # the share of its frauds that should have been reported by now
    missed: int
    expected_missed: float  # of those, at the holdout's rate


class LivePerformance(Record):
    so_far: Caught  # a young row without a report counts as legitimate
    mature: Caught  # of the rows that are older than the label delay


class Shadow(Record):
    model: str
    rows: int
    same_decision: int
    shadow: LivePerformance
    answers: LivePerformance  # on the same rows


class BatchCheck(Record):
    compared: int
    overtaken: int  # their history was changed by late arrivals, so they were not compared
    different: int
    features: dict[str, int]  # how many sampled answers differ in each


class Hole(Record):
    from_: str
    to: str
    hours: int


class Loss(Record):
    found: str
    writes: int
    restored: int


class LabelFeed(Record):
    last_reported: str
    frauds_overdue: float
    stalled: bool


class FeatureDrift(Record):
    feature: str
    psi: float
    missing: float
    missing_in_training: float


class Drift(Record):
    """Population stability indexes against the holdout."""

    rows: int
    score: float
    features: list[FeatureDrift]  # the largest first


class Health(Record):
    """How a served version is doing."""

    model: str
    since: str | None  # where the figures start, if not with the first answer
    answered: int
    live_rows: int
    labels: int
    expired_before: str | None
    problems: list[str]  # a sentence for each alarm and each fault; empty if all is well
    alarms: list[Alarm]
    segments: list[Concentration]
    performance: LivePerformance
    holdout: Period
    periods: dict[str, Period]  # by each week's first day
    by: dict[str, dict[str, Period]]
    drift: Drift | None
    shadows: list[Shadow]
    rules: list[RuleHits]
    batch: BatchCheck
    holes: list[Hole]
    losses: list[Loss]
    unlogged_columns: list[str]
    store_memory: float | None  # the share of its memory that Redis has filled
    label_feed: LabelFeed
