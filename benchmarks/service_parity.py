"""Real rows sent one at a time to `bentoml serve`, against `gpufraud score` on the same rows.

The model is tuned on all but the last rows, which are the ones sent. With --model, which has seen
them, they are sent with new ids and later times. Exits 1 if a score differs by more than 1e-6.
"""

import argparse
import sys

import httpx
import numpy as np
import pandas as pd
from common import ROOT, gpufraud
from servers import (
    add_arguments,
    as_requests,
    chosen_model,
    read_rows,
    scratch_folder,
    serving,
    shifted,
)

from gpufraud import load

TOLERANCE = 1e-6


def write_files(rows, arguments, folder):
    """The rows in the data set's own files."""
    folder.mkdir()
    if arguments.data_set == "handbook":
        rows.to_parquet(folder / "transactions.parquet")
        return [folder / "transactions.parquet"]
    files = [folder / f"train_{name}.csv" for name in ("transaction", "identity")]
    for file in files:
        own = rows[
            rows.columns.intersection(pd.read_csv(arguments.data / file.name, nrows=0).columns)
        ]
        own.dropna(thresh=2).to_csv(file, index=False)
    return files


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--rows", type=int, default=2000)
    arguments = parser.parse_args()
    rows = read_rows(arguments.data_set, arguments.data)
    earlier, rows = rows[: -arguments.rows], rows[-arguments.rows :]
    with scratch_folder() as folder:
        data = (
            arguments.data
            if arguments.model
            else write_files(earlier, arguments, folder / "train")[0].parent
        )
        model = chosen_model(arguments, data, folder)
        bundle = load(model).bundle
        rows = rows.drop(columns=bundle.schema.label)
        if arguments.model:
            rows = shifted(rows, bundle.schema, int(bundle.log.time[-1]), 10**9)
        gpufraud(
            "score",
            model,
            *write_files(rows, arguments, folder / "sent"),
            "--out",
            folder / "scores.parquet",
        )
        bodies = [{"transactions": [row]} for row in as_requests(rows)]
        with (
            serving(
                "bentoml",
                "serve",
                first_request=bodies[0],
                cwd=ROOT / "bento",
                GPUFRAUD_MODEL=model,
            ) as server,
            httpx.Client(trust_env=False) as client,
        ):
            answers = [client.post(server.url, json=body).raise_for_status() for body in bodies]
        served = np.array([answer.json()["results"][0]["score"] for answer in answers])
        worst = np.abs(served - pd.read_parquet(folder / "scores.parquet")["score"]).max()
    print(f"{len(served):,} rows of {arguments.data_set}, {model}: largest difference {worst:.3g}")
    sys.exit(int(not worst <= TOLERANCE))


if __name__ == "__main__":
    main()
