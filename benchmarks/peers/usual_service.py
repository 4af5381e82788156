"""The usual service: BentoML, a pandas frame and XGBoost.

It keeps no history and computes no feature: each request brings them all.
"""

import os

import bentoml
import pandas as pd
import xgboost


@bentoml.service(http={"host": "127.0.0.1"}, workers=int(os.environ.get("PEER_WORKERS", 1)))
class Usual:
    def __init__(self):
        self.model = xgboost.Booster(model_file=os.environ["PEER_TREES"])
        self.model.set_param({"nthread": 1})  # the fastest setting for one row

    @bentoml.api
    def score(self, transactions: list[dict]) -> dict:
        frame = pd.DataFrame(transactions, dtype="float32")
        return {"scores": self.model.predict(xgboost.DMatrix(frame)).tolist()}
