"""The floor for scoring a file: read it, and run XGBoost on features that are already made."""

import sys

import numpy as np
import xgboost
from pyarrow import csv

trees, features, *files = sys.argv[1:]
tables = [csv.read_csv(file) for file in files]
xgboost.Booster(model_file=trees).inplace_predict(np.load(features, mmap_mode="r"))
