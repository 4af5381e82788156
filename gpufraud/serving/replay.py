"""Answering a file's rows as the service would have, to try `monitor` or rules on past traffic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpufraud.data.rows.arrange import arranged
from gpufraud.data.table import INPUT_ROW, TIME
from gpufraud.errors import InputError
from gpufraud.features.history.live_timeline import KERNEL
from gpufraud.serving.scorer import LiveScorer
from gpufraud.serving.state.file_requests import read_as_requests
from gpufraud.serving.state.stores import Store
from gpufraud.serving.versions import Served

_ROWS_A_CALL, _FEWEST_ROWS_TO_COMPILE = 1000, 10_000


class Replay:
    """Reads the file at once, so that a bad one is refused before anything is stored."""

    def __init__(self, served: Served, sources: Sequence[Any]) -> None:
        self._served, bundle = served, served.bundle
        if not sources or not bundle.schema.id:
            raise InputError("--score needs a transaction file, and a model that has ids")
        table, self._joined = read_as_requests(sources, bundle, bundle.schema.columns)
        self._table = arranged(table, compared=bundle.identifying_columns)

    def run(self, store: Store) -> int:
        """Answer the rows after the training data, which history must have. Returns how many had
        no answer yet."""
        table, scorer, answered = self._table, LiveScorer(self._served, store), 0
        later = np.flatnonzero(table.array(TIME) > self._served.bundle.log.time[-1])
        if len(later) >= _FEWEST_ROWS_TO_COMPILE:
            bundle = self._served.bundle
            bundle.trees.prepare_to_serve(len(bundle.featurizer.features))
            KERNEL.load()  # in the background, it and the rows would each slow the other
        for start in range(0, len(later), _ROWS_A_CALL):
            results = scorer.score(self._requests(later[start : start + _ROWS_A_CALL]))["results"]
            answered += sum(not result["repeat"] for result in results)
            scorer.written.clear()  # nothing here counts metrics
        return answered

    def _requests(self, rows: np.ndarray) -> list[dict[str, Any]]:
        table = self._table
        requests = self._joined.as_requests(table.on_host(INPUT_ROW, rows))
        if table.schema.items == "sum" and (amount := table.schema.given_amount):
            totals = table.on_host(amount, rows).tolist()
            return [own | {amount: total} for own, total in zip(requests, totals, strict=True)]
        return requests
