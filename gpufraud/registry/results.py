"""What the registry's verbs return. A `model` is a reference such as "payments:3"."""

from gpufraud.model.card import Card
from gpufraud.record import Record


class AliasedVersion(Record):
    model: str
    aliases: list[str]


class ListedVersion(AliasedVersion):
    """A version with its holdout's figures or, if it is damaged, an `error`."""

    created: str
    rows: int | None = None
    period: list[str] | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    error: str | None = None


class ShownVersion(Card, AliasedVersion):
    tag: str  # in BentoML's model store
    path: str


class Event(Record):
    """One change to a name."""

    number: int
    action: str
    alias: str | None
    time: str
    user: str
    reason: str
    detail: str
    forced: bool


class Deleted(Record):
    model: str


class Exported(Record):
    model: str
    out: str
    key_apart: bool  # the file lacks the hash key, so importing it needs GPUFRAUD_HASH_KEY


class Imported(AliasedVersion):
    new: bool  # false if the same files were registered already


class BuiltBento(Record):
    bento: str  # its tag
    model: str
    key_apart: bool  # it lacks the hash key, so another machine needs GPUFRAUD_HASH_KEY
