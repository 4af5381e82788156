"""What a rule catches, and whom it bothers, on labelled history."""

import re
from dataclasses import dataclass

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.evaluation.labels import LeftOut
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.record import Record

_CUSTOMER_WORDS = ("customer|client|user|account", "card(?!.?bin)|cc_|pan$")


class RuleFigures(Record):
    """Counts are of all rows. Shares and `legitimate` are of the rows with a mature label."""

    rows: int
    hits: int
    frauds: int  # among the hits, reported so far
    legitimate: int
    customers_bothered: int | None  # those of the legitimate hits, if the model knows customers
    precision: float | None
    recall: float | None
    fraud_amount: float | None  # in the model's currency; None without amounts
    legitimate_amount: float | None
    already_flagged: int  # hits that the model reviews or declines anyway
    new_frauds: int  # frauds among the other hits


class RuleTest(RuleFigures):
    model: str
    expression: str
    currency: str | None
    weeks: dict[str, RuleFigures]  # by their first day
    left_out: LeftOut  # of the shares
    notes: list[str]


@dataclass(frozen=True)
class Fired:
    """Some rows, and what a rule and the model made of them."""

    outcomes: Outcomes  # with mature labels
    so_far: np.ndarray  # the labels, mature or not
    hit: np.ndarray
    flagged: np.ndarray  # by the model; needed only for hits

    def take(self, rows: np.ndarray) -> "Fired":
        return Fired(
            self.outcomes.take(rows), self.so_far[rows], self.hit[rows], self.flagged[rows]
        )

    def figures(self) -> RuleFigures:
        hits = self.take(np.flatnonzero(self.hit))
        label, amount = hits.outcomes.label, hits.outcomes.amount
        fraud, legitimate, caught = hits.so_far == 1, label == 0, hits.outcomes.frauds
        measured, has_money = caught + int(legitimate.sum()), self.outcomes.has_money
        keys = [own[legitimate] for own in hits.outcomes.keys.values()]
        return RuleFigures(
            rows=len(self.hit),
            hits=len(label),
            frauds=int(fraud.sum()),
            legitimate=int(legitimate.sum()),
            customers_bothered=len(np.setdiff1d(keys[0], NOBODY)) if keys else None,
            precision=caught / measured if measured else None,
            recall=caught / self.outcomes.frauds if self.outcomes.frauds else None,
            fraud_amount=round(float(np.nansum(amount[fraud])), 2) if has_money else None,
            legitimate_amount=round(float(np.nansum(amount[legitimate])), 2) if has_money else None,
            already_flagged=int(hits.flagged.sum()),
            new_frauds=int((fraud & ~hits.flagged).sum()),
        )


def customer_key(entities: list[list[str]]) -> list[str] | None:
    """The entity that stands for a customer, going by its first column's name."""
    named = (own for words in _CUSTOMER_WORDS for own in entities if re.search(words, own[0], re.I))
    return next(named, None)
