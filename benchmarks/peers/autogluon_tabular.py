"""AutoGluon on the raw IEEE-CIS columns, without neural nets, validated on the last 20 days.

Run by `quality.py --autogluon PYTHON`, with an interpreter that has
autogluon.tabular[lightgbm,catboost,xgboost].
"""

import sys
import time
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor

folder, seconds = Path(sys.argv[1]), float(sys.argv[2])
began = time.perf_counter()
rows = pd.read_parquet(folder / "plain.parquet")
recent = rows.TransactionDT > rows.TransactionDT.max() - 20 * 86_400
rows = rows.drop(columns=["TransactionID", "TransactionDT"])
# The objective is `tune`'s own default.
predictor = TabularPredictor(
    "isFraud", eval_metric="average_precision", path=str(folder / "ag"), verbosity=0
)
predictor.fit(
    rows[~recent], rows[recent], time_limit=seconds, excluded_model_types=["NN_TORCH", "FASTAI"]
)
predictor.refit_full("best")
print(time.perf_counter() - began)
later = pd.read_parquet(folder / "later.parquet")
scores = predictor.predict_proba(later, as_multiclass=False)
scores.to_frame("score").to_parquet(folder / "scores.parquet")
