"""What an index must know of a version. It holds no key, and is all that the indexer is given."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import TypeAdapter

from gpufraud.features.feature import Feature
from gpufraud.features.history.batch import History
from gpufraud.features.history.layers import SORTING, Filing, filings
from gpufraud.features.history.log import EventLog, Verdicts
from gpufraud.model.bundle import Bundle
from gpufraud.rules.inputs import RuleFeaturizer
from gpufraud.serving.state.logged_columns import own_columns

_SEGMENT_FORMAT = 2  # a change builds new indexes beside the old ones


@dataclass(frozen=True)
class Layout:
    features: tuple[Feature, ...]
    delay: int
    scales: dict[str, float]
    hashes: dict[str, str]  # by logged column, its field in the records
    numbers: dict[str, str]
    has_amount: bool
    # Without ids, a version is taken to hold what earlier ones logged up to its last row.
    trained_until: int | None
    number: int | None
    rule_columns: tuple[str, ...] = ()  # they have no say in whether a row is a retry

    @classmethod
    def of(cls, bundle: Bundle, number: int | None) -> "Layout":
        """`number` is the bundle's version, if it is known."""
        featurizer, columns, has_ids = bundle.featurizer, own_columns(bundle), bundle.schema.id
        return cls(
            tuple(featurizer.history_features),
            featurizer.delay,
            dict(featurizer.scales),
            {column.name: column.field for column in columns if column.hashed},
            {column.name: column.field for column in columns if not column.hashed},
            bool(bundle.schema.amount),
            None if has_ids else int(bundle.log.time[-1]),
            None if has_ids else number,
            featurizer.rule_columns if isinstance(featurizer, RuleFeaturizer) else (),
        )

    @classmethod
    def parse(cls, document: bytes) -> "Layout":
        return _LAYOUT.validate_json(document)

    @property
    def document(self) -> bytes:
        return _LAYOUT.dump_json(self)

    @property
    def columns(self) -> list[str]:
        return [*self.hashes, *self.numbers]

    @cached_property
    def filings(self) -> list[Filing]:
        whole, flags = np.zeros(0, np.int64), np.zeros(0, bool)
        hashes, numbers = (
            dict.fromkeys(self.hashes, whole),
            dict.fromkeys(self.numbers, whole * 1.0),
        )
        nothing = EventLog(whole, whole, flags, Verdicts(whole, whole, flags), hashes, numbers)
        return filings(nothing, self.features, self.scales)

    def history(self, log: EventLog) -> History:
        return History(log, self.delay, self.scales, SORTING)

    def is_in_training_data(self, time: np.ndarray, logged_by: np.ndarray | int) -> np.ndarray:
        if self.trained_until is None:
            return np.zeros_like(time, bool)
        return (time <= self.trained_until) & (self.number is None or logged_by < self.number)

    def fingerprint(self, trained_on: EventLog) -> str:
        """Versions that differ only in their trees or thresholds share an index."""
        log, verdicts = trained_on, trained_on.verdicts
        weights = log.time | 1
        weights *= log.id | 1
        columns = log.time, log.id, *log.hashes.values(), *log.numbers.values()
        sums = [int(np.dot(np.asarray(own).view(np.int64), weights)) for own in columns]
        digest = hashlib.blake2b(self.document, digest_size=8)
        digest.update(repr((_SEGMENT_FORMAT, self.filings, sums)).encode())
        for own in np.flatnonzero(log.declined), verdicts.row, verdicts.time, verdicts.fraud:
            digest.update(own.tobytes())
        return digest.hexdigest()


_LAYOUT = TypeAdapter(Layout)
