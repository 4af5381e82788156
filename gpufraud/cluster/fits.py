"""The final fits with `xgboost.dask`, on features that never leave the workers."""

from dataclasses import replace
from typing import Any

import dask.array
import numpy as np
import xgboost.dask
from distributed import KilledWorker

from gpufraud.cluster.connection import result
from gpufraud.cluster.spread import Spread
from gpufraud.cluster.table import PartitionedTable
from gpufraud.config import Config
from gpufraud.engine import CPU, choose_engine
from gpufraud.errors import InputError
from gpufraud.model.trees import Trees
from gpufraud.training import boosting
from gpufraud.training.ceilings import open_ended, value_range
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.final import FinalFits, Recipe
from gpufraud.training.sampling import Sample

TRIES = 2
# Which of these XGBoost raises depends on the moment at which the worker went.
_LOST_WORKER = (KilledWorker, RuntimeError, ValueError)


class ClusterFits(FinalFits):
    def __init__(
        self, feature_table: FeatureTable, table: PartitionedTable, config: Config
    ) -> None:
        super().__init__(feature_table, config)
        self._table, self.device = table, table.device

    def _hold(self, rows: np.ndarray) -> None:
        self._rows = self._feature_table.union(rows, self._periods.holdout)
        self._blocks = self._table.feature_blocks(self._feature_table.featurizer, self._rows)

    def _features(self, rows: np.ndarray) -> Spread:
        return self._blocks.rows(np.searchsorted(self._rows, rows))

    def fit_each(self, recipe: Recipe, samples: list[Sample]) -> list[Trees]:
        def fit(sample: Sample) -> Trees:
            params = self._parameters(recipe, sample, CPU) | {"device": self.device}
            del params["nthread"]  # each worker uses its own
            return self._fit_despite_a_loss(params, recipe.trees, sample)

        return list(map(fit, samples))

    def _fit_despite_a_loss(self, params: dict[str, Any], trees: int, known: Sample) -> Trees:
        """XGBoost needs every worker to the end. Dask rebuilds a lost one's rows for a new try."""
        for _ in range(TRIES):
            try:
                return self._fit(params, trees, known)
            except InputError:
                raise
            except _LOST_WORKER as error:
                said = str(error).partition("Stack trace")[0].strip().rpartition("\n")[2]
        raise InputError(
            f"the final fit failed {TRIES} times on the cluster ({said[:200]}). It needs every "
            "worker to the end, so check their memory; finished trials are kept for the next run"
        )

    def _fit(self, params: dict[str, Any], trees: int, known: Sample) -> Trees:
        features, feature_table = self._features(known.rows), self._feature_table
        label, weight = known.label, known.weight
        if feature_table.bursts is not None:
            bursts = replace(feature_table, rows=known.rows).with_bursts().bursts
            weight = weight * boosting.burst_weights(label, bursts)
        held = [(block, own) for block, own in features.by_piece() if len(own)]
        chunks = [
            features.run(_as_rows, block, features.place[own], self._highest(known))
            for block, own in held
        ]
        sizes = tuple(result(features.run(len, chunk)) for chunk in chunks)
        width, order = len(feature_table.features), np.concatenate([own for _, own in held])
        matrix = dask.array.concatenate(
            [
                dask.array.from_delayed(chunk, (size, width), np.float32)
                for chunk, size in zip(chunks, sizes, strict=True)
            ]
        )
        label, weight = (dask.array.from_array(v[order], (sizes,)) for v in (label, weight))
        client, kinds = features.client, boosting.feature_kinds(self._categories(known))
        with client.as_current():
            train = xgboost.dask.DaskQuantileDMatrix(
                client, matrix, label, weight=weight, max_bin=params["max_bin"], **kinds
            )
            fitted = xgboost.dask.train(client, params, train, trees, verbose_eval=False)
        lowest, highest = zip(*(result(features.run(_range, c)) for c in chunks), strict=True)
        model = boosting.as_trees(fitted["booster"])
        return open_ended(model, np.min(lowest, axis=0), np.max(highest, axis=0))

    def _margins(self, trees: Trees, rows: np.ndarray) -> np.ndarray:
        features = self._features(rows)
        return features.gather(_margins, features.run(Trees, trees.document), self.device)


def _as_rows(block: np.ndarray, places: np.ndarray, ceilings: np.ndarray) -> np.ndarray:
    return np.minimum(block.T[places], ceilings, order="C")


def _range(chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return value_range(chunk.T, np)


def _margins(block: np.ndarray, places: np.ndarray, trees: Trees, device: str) -> np.ndarray:
    engine = choose_engine(device, "pandas")
    return trees.margins(engine.xp.asarray(block[:, places]), engine)
