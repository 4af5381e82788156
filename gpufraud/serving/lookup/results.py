"""What look-ups return, in Python, as JSON and over HTTP."""

from typing import Literal

from gpufraud.record import Record

Time = str | float  # ISO text, or the data's own number where its times have no calendar


class Payment(Record):
    """One that was trained on or ingested has no model, score or decision."""

    id: int | str | None  # a pseudonym, where only its hash is kept
    time: Time
    amount: float | None
    source: Literal["served", "ingested", "training"]
    model: str | None  # the version that decided
    score: float | None
    decision: Literal["approve", "review", "decline"] | None
    rule: str | None
    label: bool | None  # whether it is a fraud; None while that is unknown
    label_time: Time | None
    entities: dict[str, str]  # by column, the pseudonym of its value


class Reason(Record):
    about: str
    text: str
    feature: str
    contribution: float  # in log odds


class Thresholds(Record):
    review_above: float
    decline_above: float | None
    # Then `review_above` is money, not a score. None, where that was not kept.
    review_by_expected_loss: bool | None


class ExplainedPayment(Payment):
    decided_at: str | None  # on the server's clock
    thresholds: Thresholds | None
    rule_expression: str | None  # as it was then
    reasons: list[Reason]
    features: dict[str, float | None]
    stored: bool  # whether the reasons and features were stored with the decision
    note: str | None  # if not, where the features come from


class Explanation(ExplainedPayment):
    """Of the latest payment under an id."""

    earlier: list[ExplainedPayment]  # other payments under the same id, latest first


class Link(Record):
    """An entity that shares payments with the one looked up. The figures are of those payments."""

    pseudonym: str
    payments: int
    frauds: int
    first: Time
    last: Time


class Links(Record):
    column: str
    distinct: int
    entities: list[Link]  # those with most frauds, then most payments


class EntityHistory(Record):
    model: str
    entity: dict[str, str]  # by column, the pseudonym of the value looked up
    payments: int
    frauds: int
    transactions: list[Payment]  # latest first
    linked: list[Links]
    notes: list[str]  # on what the figures leave out
