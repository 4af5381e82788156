"""The explanation that is stored with each review and decline.

It names its features and spells its rule out, so it outlasts both the version and the rule.
"""

import zlib
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import orjson

from gpufraud.model.policy import APPROVE
from gpufraud.serving.state.index.tail import Index
from gpufraud.serving.state.records import Tables, heading, table_of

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


def explanation_tables(index: Index, scored: "Scored") -> Tables:
    flagged = [at for at, answer in enumerate(scored.answers) if answer.decision != APPROVE]
    if not flagged:
        return {}
    scored, bundle = scored.take(flagged), index.served.bundle
    names, by_loss, packed = bundle.featurizer.names, bundle.policy.review_by_expected_loss, []
    reasons = index.served.explainer.reasons_of_rows(scored.features, scored.transactions.given)
    for place, answer in enumerate(scored.answers):
        expression, statistics = index.rules.evidence(answer.rule, scored.history[place])
        features = {name: np.float32(value) for name, value in statistics.items()}
        features.update(zip(names, scored.features[place], strict=True))
        packed.append(StoredExplanation(reasons[place], features, expression, by_loss).packed())
    width = max(map(len, packed)) // _WIDTH_STEP * _WIDTH_STEP + _WIDTH_STEP
    return table_of(heading("explanations", width), (*scored.names, packed))
