"""The explanation that is stored with each review and decline.

It names its features and spells its rule out, so it outlasts both the version and the rule.
"""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import orjson

from gpufraud.model.policy import APPROVE
from gpufraud.serving.state.index.tail import Index
from gpufraud.serving.state.records import Tables, heading, table

if TYPE_CHECKING:
    from gpufraud.serving.answers import Scored

_WIDTH_STEP = 256  # bytes; a compacted block has a table for each width
_END = b"."  # NumPy drops a string's trailing zeros, and zlib ignores what follows its stream


class StoredExplanation(NamedTuple):
    reasons: list[dict[str, Any]]
    features: dict[str, Any]
    rule_expression: str | None
    review_by_expected_loss: bool | None

    @classmethod
    def unpacked(cls, stored: bytes) -> "StoredExplanation":
        return cls(**orjson.loads(zlib.decompress(stored)))

    def packed(self) -> bytes:
        text = orjson.dumps(self._asdict(), option=orjson.OPT_SERIALIZE_NUMPY)
        return zlib.compress(text, 1) + _END


def explanation_tables(index: Index, scored: Sequence["Scored"]) -> Tables:
    flagged = [own for own in scored if own.answer.decision != APPROVE]
    if not flagged:
        return {}
    records = [(*own.name, _explanation(index, own).packed()) for own in flagged]
    width = max(len(record[-1]) for record in records) // _WIDTH_STEP * _WIDTH_STEP + _WIDTH_STEP
    return table(heading("explanations", width), records)


def _explanation(index: Index, scored: "Scored") -> StoredExplanation:
    bundle, transaction = index.served.bundle, scored.transaction
    expression, statistics = index.rules.evidence(scored.answer.rule, transaction)
    features = {name: np.float32(value) for name, value in statistics.items()}
    features |= zip(bundle.featurizer.names, scored.features, strict=True)
    reasons = index.served.explainer.reasons(scored.features, transaction.given)
    return StoredExplanation(reasons, features, expression, bundle.policy.review_by_expected_loss)
