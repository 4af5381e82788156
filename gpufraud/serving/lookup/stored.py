"""The explanation that is stored with each review and decline.

It names its own features, so reading it needs neither the version that decided nor the registry.
"""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from gpufraud.model.policy import APPROVE
from gpufraud.serving.state.records import Tables, heading, table
from gpufraud.serving.versions import Served

if TYPE_CHECKING:
    from gpufraud.serving.answers import Scored

_WIDTH_STEP = 256  # bytes; a compacted block has a table for each width
_END = b"."  # NumPy drops a string's trailing zeros, and zlib ignores what follows its stream


class StoredExplanation(NamedTuple):
    reasons: list[dict[str, Any]]
    features: dict[str, float | None]
    review_by_expected_loss: bool

    @classmethod
    def parse(cls, stored: bytes) -> "StoredExplanation":
        own = orjson.loads(zlib.decompress(stored))
        features = dict(zip(own["names"], own["values"], strict=True))
        return cls(own["reasons"], features, own["review_by_expected_loss"])


def explanation_tables(served: Served, scored: Sequence["Scored"]) -> Tables:
    records = [
        (*own.name, _packed(served, own)) for own in scored if own.answer.decision != APPROVE
    ]
    if not records:
        return {}
    width = max(len(record[-1]) for record in records) // _WIDTH_STEP * _WIDTH_STEP + _WIDTH_STEP
    return table(heading("explanations", width), records)


def _packed(served: Served, scored: "Scored") -> bytes:
    explanation = {
        "reasons": served.explainer.reasons(scored.features, scored.transaction.given),
        "names": served.bundle.featurizer.names,
        "values": scored.features,
        "review_by_expected_loss": served.bundle.policy.review_by_expected_loss,
    }
    return zlib.compress(orjson.dumps(explanation, option=orjson.OPT_SERIALIZE_NUMPY), 1) + _END
