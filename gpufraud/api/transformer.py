"""`Features`: gpufraud's features as a scikit-learn transformer."""

import math
import secrets
import time
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpufraud.config import Config
from gpufraud.data.inputs import Frames
from gpufraud.data.io.files import read_source
from gpufraud.data.io.frames import feature_frame
from gpufraud.data.io.raw import Reading
from gpufraud.data.load import load_for_scoring
from gpufraud.engine import choose_engine, memory_advice, to_host
from gpufraud.errors import InputError
from gpufraud.features.featurizer import with_reports
from gpufraud.model.batch import table_features
from gpufraud.model.bundle import FittedFeatures
from gpufraud.model.money import money_columns
from gpufraud.progress import Progress
from gpufraud.training.budget import Budget
from gpufraud.training.selection.pipeline import every_feature
from gpufraud.training.sources import configure, read_training_data

_GIVEN_LABEL = "gpufraud_label"


class Features(TransformerMixin, BaseEstimator):
    """Row, fitted and history features for a model of your own, in a `Pipeline` or alone.

    `fit` settles the features, freezes their look-up tables and remembers its rows as history.
    `transform` gives each row the features that a service would: it sees the remembered rows and
    the frame's own that came before it, and only labels known by then. So a training row never
    sees its own label, and `transform` changes nothing. Split your rows by time.

    `config` is a dict, YAML file or `Config`; `options` are `tune`'s.

    >>> from lightgbm import LGBMClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> features = gpufraud.Features(entity=["CUSTOMER_ID", "TERMINAL_ID"], label_delay="7d")
    >>> pipeline = make_pipeline(features, LGBMClassifier(n_estimators=20, verbose=-1))
    >>> pipeline = pipeline.fit(payments.drop(columns="TX_FRAUD"), payments["TX_FRAUD"])
    >>> pipeline.predict_proba(later).shape == (len(later), 2)
    True
    """

    def __init__(self, config: Any = None, **options: Any) -> None:
        self.config, self._options = config, options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"config": self.config, **self._options}

    def set_params(self, **params: Any) -> Self:
        self.config = params.pop("config", self.config)
        self._options = self._options | params
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """The labels are `y`, or a column of `X`. Without any, there is no fraud history."""
        config, frames = self._configured()
        rows = read_source(X, Reading()).table
        if y is not None:
            if len(y) != len(rows):
                raise InputError(f"there are {len(y):,} labels for {len(rows):,} rows")
            # Under its own name, so that a copy of it in `X` does not become a feature.
            name = config.label or str(getattr(y, "name", None) or _GIVEN_LABEL)
            rows = rows.select([n for n in rows.column_names if n != name])
            rows, config = (
                rows.append_column(name, [_as_column(y)]),
                config.updated({"label": name}),
            )
        given = replace(frames, transactions=rows)
        progress, hash_key = Progress(), secrets.token_hex(16)
        with memory_advice():
            data = read_training_data(config, given, hash_key, progress, needs_label=False)
            table, unhurried = data.table, Budget(time.monotonic(), math.inf)
            featurizer = every_feature(data, hash_key, unhurried, progress)
            if not (table.schema.label or table.reports):
                unlabelled = [f for f in featurizer.features if f.kind != "label"]
                featurizer = featurizer.with_features(unlabelled)
            log = with_reports(featurizer.log(table), table).moved(to_host)
        schema = table.schema.restricted(featurizer.raw_columns | money_columns(table, featurizer))
        self.features_ = FittedFeatures(schema, featurizer, log)
        self.config_, self.notes_ = data.config, progress.notes
        return self

    def transform(self, X: Any) -> Any:
        """A frame of features, with the kind and index of `X`."""
        check_is_fitted(self)
        fitted, engine = self.features_, choose_engine(self.config_.device)
        frames = self._configured()[1]
        sources = [X, *(frames.source(side.file) for side in self.config_.side_files)]
        labels = self.config_.labels and frames.source(self.config_.labels)
        with memory_advice():
            hasher, compared = fitted.featurizer.hasher, fitted.identifying_columns
            table = load_for_scoring(sources, fitted.schema, engine, hasher, labels, compared)
            matrix = to_host(table_features(fitted, table))
        return feature_frame(matrix, fitted.featurizer.names, table, X)

    def _configured(self) -> tuple[Config, Frames]:
        config, frames = configure(self.config or {}, None, self._options)
        return config, frames or Frames()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self.features_.featurizer.names, dtype=object)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if fitted := state.get("features_"):  # a fresh copy holds no compiled expressions
            state["features_"] = replace(fitted, featurizer=replace(fitted.featurizer))
        return state


def _as_column(labels: Any) -> pa.Array:
    return labels.to_arrow() if hasattr(labels, "to_arrow") else pa.array(labels, from_pandas=True)
