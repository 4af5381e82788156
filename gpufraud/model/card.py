"""The model card: what a version was trained on, how, and how well it did.

Cards are stored, so a field that is added needs a default for the versions that lack it.
"""

from dataclasses import field
from typing import Any

from gpufraud.model.findings import FeatureSearch
from gpufraud.record import Record


class RankingFigures(Record):
    """How well scores rank frauds. A figure that cannot be computed is None."""

    roc_auc: float | None
    average_precision: float | None
    recall_at_1pct_fpr: float | None


class Segment(RankingFigures):
    rows: int
    frauds: int


class Flagged(Record):
    """What reviewing or declining some rows achieves."""

    flagged: int
    caught: int
    recall: float | None
    precision: float | None
    false_positive_rate: float | None
    money_caught: float | None  # as a share of the money lost to fraud


class Figures(Segment):
    """A model's scores and decisions on labelled rows."""

    intervals: dict[str, list[float | None]]  # 95%, by the ranking figure's name
    mean_score: float
    at_threshold: Flagged


class Savings(Record):
    """What decisions save against approving everything, in the model's currency."""

    currency: str | None  # None if the data does not name it
    fraud_losses: float  # if everything is approved, with chargeback fees
    prevented: float
    spent_on_reviews: float
    lost_to_false_declines: float
    saved: float
    interval: list[float | None]  # 95%, of `saved`


class Holdout(Figures):
    """The figures on the last rows, which no choice was made on."""

    period: list[str]
    declined: Flagged | None
    segments: dict[str, Segment]
    savings: Savings | None = None  # if costs are given


class CrossValidation(RankingFigures):
    """The best trial's means over its folds."""

    scheme: str
    objective: str
    folds: int


class Card(Record):
    device: str
    rows: int
    frauds: int
    duplicates: int
    columns: int
    period: list[str]
    trained_until: int  # the time of the last row trained on, in microseconds
    features: int
    feature_names: list[str]
    entities: list[list[str]]
    dropped: dict[str, str]  # by column or feature, the reason
    skipped: dict[str, str]  # declared features whose columns the data lacks
    clear_columns: list[str] = field(default_factory=list)  # the live state keeps them unhashed
    trials: int
    cv: CrossValidation
    holdout: Holdout
    policy: dict[str, Any]  # the fields of the bundle's `Policy`
    xgboost: dict[str, Any]
    averaged_models: int = 1  # each has `xgboost`'s settings and trees
    legit_share: float
    category_splits: bool | None = None  # of stored versions whose models all split them alike
    feature_search: FeatureSearch | None = None
    search: list[dict[str, Any]]  # the fields of each `Trial`
    notes: list[str] = field(default_factory=list)
    fingerprint: str
    config: dict[str, Any]  # the fields of the run's `Config`
    libraries: dict[str, str]
    holdout_rival: str | None = None  # the production model whose scores the holdout also holds

    @property
    def beats_chance(self) -> bool:
        """Whether the holdout shows a ranking that random scores would not give.

        The AUC must be 2.5 of their standard errors above 0.5; a modest one needs an interval
        above 0.5 too, since frauds come in runs. Or, where only some frauds can be told, the
        average precision must pass thrice the fraud rate by more than one lucky hit is worth.
        A small holdout may hold one run that nobody could foresee, so there one standard error
        will do if the folds leave no doubt.
        """
        holdout, rows, frauds = self.holdout, self.holdout.rows, self.holdout.frauds
        auc, least = holdout.roc_auc or 0, holdout.intervals["roc_auc"][0] or 0
        lead = _errors_above_chance(auc, rows, frauds)
        hits = ((holdout.average_precision or 0) - 3 * frauds / rows) * frauds
        in_folds = self.cv.roc_auc or 0
        folds_are_sure = (
            in_folds >= 0.7
            and _errors_above_chance(in_folds, self.rows - rows, self.frauds - frauds) > 4
        )
        return (
            hits >= 1.5
            or (lead > 2.5 and (auc >= 0.7 or least > 0.5))
            or (lead > 1 and auc >= 0.55 and folds_are_sure)
        )

    @property
    def chance_warning(self) -> str | None:
        if self.beats_chance:
            return None
        advice = "Check the label, and whether the columns can tell fraud."
        if (self.holdout.roc_auc or 0) >= 0.7:
            advice = "So few frauds prove little: add rows, or use `gpufraud models promote`."
        return (
            f"This model is no better than chance: AUC {self.holdout.roc_auc or 0.5:.2f} on a "
            f"holdout with {self.holdout.frauds:,} frauds. It does not become production by "
            f"itself. {advice}"
        )


def _errors_above_chance(auc: float, rows: int, frauds: int) -> float:
    """In standard errors of the AUC of random scores."""
    return (auc - 0.5) * (12 * max(1, frauds * (rows - frauds)) / (rows + 1)) ** 0.5
