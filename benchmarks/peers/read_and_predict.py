"""The floor for scoring a file: read the columns that the model uses, and run XGBoost on features
that are already made."""

import json
import sys
from pathlib import Path

sys.modules["sklearn"] = None  # XGBoost would spend a second on importing it

import numpy as np  # noqa: E402
import xgboost  # noqa: E402
from pyarrow import csv  # noqa: E402

folder, *files = map(Path, sys.argv[1:])
used = set(json.loads((folder / "columns.json").read_text()))
for file in files:
    with file.open() as lines:
        header = [name.strip('"') for name in lines.readline().strip().split(",")]
    # IEEE-CIS's test files spell id_01 as id-01.
    wanted = [name for name in header if name.replace("-", "_") in used]
    csv.read_csv(file, convert_options=csv.ConvertOptions(include_columns=wanted))
booster = xgboost.Booster(model_file=folder / "trees.json")
booster.inplace_predict(np.load(folder / "features.npy", mmap_mode="r"))
