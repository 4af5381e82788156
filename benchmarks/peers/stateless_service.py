"""BentoML and XGBoost as an expert would serve them: an async method, so that no request changes
threads, NumPy and `inplace_predict`, and neither an access log nor metrics.

It keeps no history and computes no feature: each request brings them all, as a list of numbers.
"""

import os

import bentoml
import numpy as np
import xgboost


@bentoml.service(
    http={"host": "127.0.0.1"},
    workers=int(os.environ.get("PEER_WORKERS", 1)),
    logging={"access": {"enabled": False}},
    metrics={"enabled": False},
)
class Stateless:
    def __init__(self):
        self.model = xgboost.Booster(model_file=os.environ["PEER_TREES"])
        self.model.set_param({"nthread": 1})  # the fastest setting for one row

    @bentoml.api
    async def score(self, transactions: list[list[float | None]]) -> dict:
        matrix = np.array(transactions, np.float32)
        return {"scores": self.model.inplace_predict(matrix, validate_features=False).tolist()}
