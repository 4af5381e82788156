"""What the service's benchmarks share: their rows, their model, and servers on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import orjson
import pandas as pd
import psutil
from common import gpufraud

os.environ["BENTOML_DO_NOT_TRACK"] = "true"
DATA_SETS = ("ieee-cis", "handbook")


def read_rows(data_set: str, folder: Path) -> pd.DataFrame:
    """The labelled rows in time order, with side files merged in."""
    if data_set == "handbook":
        return pd.read_parquet(folder / "transactions.parquet")
    main, side = (pd.read_csv(folder / f"train_{n}.csv") for n in ("transaction", "identity"))
    return main.merge(side, how="left", on="TransactionID")


def as_requests(rows: pd.DataFrame) -> list[dict]:
    return orjson.loads(rows.to_json(orient="records", date_format="iso", double_precision=15))


@contextmanager
def scratch_folder():
    """It holds the live state, so a benchmark never writes to a model's real one."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPUFRAUD_STATE"] = f"{folder}/state"
        yield Path(folder)


def chosen_model(arguments, data: Path, folder: Path) -> str:
    """The registered model that was named, or a new one in a scratch registry."""
    if arguments.model:
        return arguments.model
    os.environ["BENTOML_HOME"] = str(folder / "home")
    options = "--data", data, "--budget", arguments.budget, "--json"
    return gpufraud("tune", arguments.data_set, *options).json["model"]


def add_arguments(parser) -> None:
    parser.add_argument("data_set", choices=DATA_SETS)
    parser.add_argument("--data", type=Path, required=True, help="The data set's folder.")
    parser.add_argument("--model", help="A version tuned on it; by default, tune a new one.")
    parser.add_argument("--budget", default="75s", help="For that tuning.")


@dataclass
class Started:
    url: str
    seconds: float  # from launch to the first score


@contextmanager
def serving(*arguments, first_request: dict, cwd=None, **environment):
    """Run `python -m ARGUMENTS --port N` until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", *map(str, arguments), "--port", str(port)]
    url = f"http://127.0.0.1:{port}/score"
    with tempfile.TemporaryFile("w+") as log, httpx.Client(trust_env=False, timeout=60) as client:
        began = time.perf_counter()
        process = psutil.Popen(
            command, cwd=cwd, env=os.environ | environment, stdout=log, stderr=subprocess.STDOUT
        )
        try:
            while True:
                with suppress(httpx.ConnectError):
                    answer = client.post(url, json=first_request)
                    break
                if process.poll() is not None or time.perf_counter() - began > 60:
                    log.seek(0)
                    sys.exit(f"{' '.join(command)} did not start:\n{log.read()}")
                time.sleep(0.02)
            answer.raise_for_status()
            yield Started(url, time.perf_counter() - began)
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in process, *process.children(recursive=True):
                    member.kill()
            process.wait()


def shifted(rows: pd.DataFrame, schema, after: int, first_id: int) -> pd.DataFrame:
    """The same traffic again, with new ids, starting a second after a time in microseconds."""
    [name] = schema.time
    times = rows[name]
    start = after // 1_000_000 + 1
    start = start if schema.clock.unit else pd.Timestamp(start, unit="s")
    ids = range(first_id, first_id + len(rows))
    return rows.assign(**{name: times - times.iloc[0] + start, schema.id: ids})
