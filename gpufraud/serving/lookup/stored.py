"""The explanation that is stored with each review and decline.

It names its features and spells its rule out, so it outlasts both the version and the rule.
"""

import zlib
from collections.abc import Sequence
from functools import partial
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
        packer = zlib.compressobj(1, wbits=12, memLevel=5)  # small tables are quicker to set up
        return packer.compress(text) + packer.flush() + _END


def explanation_tables(index: Index, scored: Sequence["Scored"]) -> Tables:
    flagged = [own for own in scored if own.answer.decision != APPROVE]
    if not flagged:
        return {}
    features, given = (
        np.array([own.features for own in flagged]),
        [own.transaction.given for own in flagged],
    )
    reasons = index.served.explainer.reasons_of_rows(features, given)
    explanations = map(
        partial(_explanation, index, index.served.bundle.featurizer.names), flagged, reasons
    )
    records = [(*own.name, told.packed()) for own, told in zip(flagged, explanations, strict=True)]
    width = max(len(record[-1]) for record in records) // _WIDTH_STEP * _WIDTH_STEP + _WIDTH_STEP
    return table(heading("explanations", width), records)


def _explanation(
    index: Index, names: list[str], scored: "Scored", reasons: list[dict[str, Any]]
) -> StoredExplanation:
    bundle, transaction = index.served.bundle, scored.transaction
    expression, statistics = index.rules.evidence(scored.answer.rule, transaction)
    features = {name: np.float32(value) for name, value in statistics.items()}
    features |= zip(names, scored.features, strict=True)
    return StoredExplanation(reasons, features, expression, bundle.policy.review_by_expected_loss)
