"""From the trees' margin to a probability and a decision."""

from dataclasses import dataclass

import numpy as np

from gpufraud.engine import Array

DECISIONS = ("approve", "review", "decline")
APPROVE, REVIEW, DECLINE = range(len(DECISIONS))


@dataclass(slots=True)
class DecisionInput:
    """What a decision depends on: numbers for one payment, or arrays for many."""

    score: Array
    amount: Array  # in the user's currency; NaN where it is unknown


@dataclass(frozen=True)
class Policy:
    slope: float  # positive, so that calibration keeps the ranking
    intercept: float
    review_above: float = 1.0
    decline_above: float | None = None
    # Then `review_above` is money: the loss that a review must be expected to prevent.
    review_by_expected_loss: bool = False
    chargeback_fee: float = 0.0
    # With a margin, a payment is declined where that is expected to cost least.
    false_decline_margin: float | None = None
    false_decline_fee: float = 0.0
    # A payment without a positive amount has no loss to weigh, so its score alone decides.
    review_without_amount_above: float = 0.5

    @property
    def declines(self) -> bool:
        return self.decline_above is not None or self.false_decline_margin is not None

    def score(self, margin: Array) -> Array:
        return 1 / (1 + np.exp(-(self.slope * margin + self.intercept)))

    def expected_losses(self, payment: DecisionInput) -> tuple[Array, Array]:
        """Of approving and of declining. The second is infinite if cost never declines."""
        score, amount = payment.score, payment.amount
        approving = score * (amount + self.chargeback_fee)
        if self.false_decline_margin is None:
            return approving, np.inf
        lost_sale = self.false_decline_margin * amount + self.false_decline_fee
        return approving, (1 - score) * lost_sale

    def stake(self, payment: DecisionInput) -> Array:
        """What `review_above` is compared with: the score, or the loss that a review prevents."""
        if not self.review_by_expected_loss:
            return payment.score
        by_score = self.review_above * (payment.score / self.review_without_amount_above)
        return np.where(payment.amount > 0, np.minimum(*self.expected_losses(payment)), by_score)

    def decision(self, payment: DecisionInput) -> Array:
        """A place in `DECISIONS`."""
        reviewed = self.stake(payment) > self.review_above
        declined = self.decline_above is not None and payment.score > self.decline_above
        if self.false_decline_margin is not None:
            approving, declining = self.expected_losses(payment)
            declined = declined | (~reviewed & (payment.amount > 0) & (declining < approving))
        return np.maximum(REVIEW * reviewed, DECLINE * declined)
