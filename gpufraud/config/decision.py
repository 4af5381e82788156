"""Settings for turning scores into decisions."""

from typing import Annotated, Self

import pydantic
from pydantic import Field

from gpufraud.config.fields import Section, Share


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
