"""Settings for the search and the final fits."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gpufraud.config.fields import Duration, Section, Share, seconds_if_bare


class Search(Section):
    budget: Annotated[
        Duration, BeforeValidator(seconds_if_bare, json_schema_input_type=str | float)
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
    soften_bursts: bool = False
    max_models: int = Field(default=8, ge=1)  # that are averaged
    max_trees: int = Field(default=2000, ge=1)  # of all of them together
    parallel: Annotated[int, Field(ge=1)] | None = None
    scheduler: str | None = None
    driver_rows: int = Field(default=200_000, ge=1000)  # of parts on a cluster; see clusters.md
    xgboost: dict[str, Any] = {}  # fixed settings, which the search leaves alone

    @property
    def is_quick(self) -> bool:
        """One trial also means one round of the feature search, on fewer rows."""
        return self.trials == 1
