"""Settings for turning scores into decisions."""

from typing import Annotated, Self

import pydantic
from pydantic import Field

from gpufraud.config.fields import Section, Share

Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Decision(Section):
    """When to review. Give one of the first three; the default is 1% false positives."""

    false_positive_rate: Share | None = None
    reviews_per_day: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    review_cost: Annotated[Money, Field(gt=0)] | None = None  # in the amount's currency
    decline_false_positive_rate: Share | None = None

    @pydantic.model_validator(mode="after")
    def _one_rule(self) -> Self:
        rules = (self.false_positive_rate, self.reviews_per_day, self.review_cost)
        if sum(rule is not None for rule in rules) > 1:
            raise ValueError("give only one of false_positive_rate, reviews_per_day, review_cost")
        return self


class Costs(Section):
    """What mistakes and reviews cost, in the amounts' currency. Each payment gets the decision
    that is expected to cost least, within `decision.reviews_per_day` if that is given."""

    review: Annotated[Money, Field(gt=0)]
    chargeback_fee: Money = 0  # on top of a fraud's amount
    # The share of a good payment's amount that declining it loses. Without it, none is declined.
    false_decline_margin: Share | None = None
    false_decline_fee: Money = 0  # on top of that, for the annoyed customer
