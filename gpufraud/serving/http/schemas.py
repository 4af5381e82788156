"""The calls' bodies and answers, as the OpenAPI document describes them.

They are not used to validate: `bodies` and `model.parsing` do that, several times faster.
"""

from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, RootModel

from gpufraud.serving.http.bodies import MOST_ITEMS
from gpufraud.serving.lookup.results import EntityHistory, Explanation

LISTED_PAYMENTS = 50
Id = int | str
Value = float | str | bool | None
Transaction = TypeVar("Transaction")  # its fields are those of the version being served


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ScoreRequest(Request, Generic[Transaction]):
    transactions: list[Transaction] = Field(max_length=MOST_ITEMS)
    explain: bool = Field(False, description="Give the reasons for each score")
    dry_run: bool = Field(False, description="Record nothing")


class Reason(BaseModel):
    about: str
    text: str
    feature: str
    contribution: float = Field(description="In log odds")


class Result(BaseModel):
    id: Id
    score: float = Field(description="The probability of fraud")
    decision: Literal["approve", "review", "decline"]
    rule: str | None = Field(description="The rule that decided, if one did")
    reasons: list[Reason]
    repeat: bool = Field(description="This is a retry, with its first answer")
    model: str = Field("", description="The version that gave the first answer, if it is another")


class ScoreAnswer(BaseModel):
    model: str
    results: list[Result]


class Label(BaseModel):
    id: Id
    fraud: bool | None = None
    label_time: Value = Field(None, description="When it was reported; by default, now")
    declined: bool | None = None


class LabelRequest(Request):
    labels: list[Label] = Field(max_length=MOST_ITEMS)


class LabelAnswer(BaseModel):
    accepted: int
    unknown: list[Id]


class ExplainRequest(Request):
    id: Id = Field(description="The payment's id, or its pseudonym")


class HistoryRequest(Request):
    entity: dict[str, Value] = Field(description="By column, a value or its pseudonym")
    limit: int = Field(LISTED_PAYMENTS, ge=0, description="How many payments to list")


ExplainAnswer, HistoryAnswer = RootModel[Explanation], RootModel[EntityHistory]


class Error(BaseModel):
    error: str
