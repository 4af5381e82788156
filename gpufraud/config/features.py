"""Settings for which features are built, and which are dropped."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from gpufraud.config.fields import Names, Section, Share, Window, as_list


class Aggregate(Section):
    """Statistics of a group, learnt once and frozen."""

    of: Names
    by: Names
    stats: Annotated[list[Literal["mean", "std", "distinct"]], BeforeValidator(as_list)]


class HistorySpec(Section):
    """Statistics of an entity's past. `of` names columns, or the roles `amount` and `label`."""

    stats: Names
    of: Names = []
    by: Names = []  # by default every entity, discovered ones included
    over: Annotated[list[Window], BeforeValidator(as_list)] = ["all"]
    where: str | None = None
    seen_as: str | None = None  # the key's history in this other role: a sender's as a receiver
    besides: str | None = None  # leave out the rows that share this column's value
    comparing: Names = []  # the columns in which a row is compared with those of known outcome


class Discovery(Section):
    enabled: bool | None = None  # by default, when no entities are given
    max_entities: int = Field(default=16, ge=1)
    max_columns: int = Field(default=4, ge=1)
    max_ratios: int = Field(default=16, ge=0)
    max_rounds: int = Field(default=30, ge=0)  # of the feature search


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
