"""What the feature search found, as the model's card keeps it."""

from gpufraud.record import Record


class Finding(Record):
    """One part of the features, and what it was worth on forward splits."""

    part: str  # a family, such as "links", or an entity's key
    round: int  # 0 for the standard set
    features: list[str]
    gain: float | None  # the share of the loss that it removed; None if it was not tested
    kept: bool


class FeatureSearch(Record):
    rounds: int
    candidates: int  # how many were screened
    screening_seconds: float
    ended: str  # why the search did not go on
    findings: list[Finding]
