"""A short run through every dependency, in the current folder: import, help, tune, score, serve."""

import importlib
import pkgutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx  # BentoML brings it
import pandas as pd
import typer.main
from typer.testing import CliRunner

import gpufraud
from gpufraud.cli.app import app

RUN_NOT_IMPORTED = ("__main__", "entry")


def command(*arguments: str) -> None:
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def served_score(transaction: dict) -> float:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    serve = [sys.executable, "-m", "gpufraud", "serve", "payments", "--port", str(port)]
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
    with client, subprocess.Popen(serve, stdout=subprocess.DEVNULL) as server:
        try:
            gives_up = time.monotonic() + 120
            while server.poll() is None and time.monotonic() < gives_up:
                with suppress(httpx.TransportError):
                    if client.get("/readyz").is_success:
                        break
                time.sleep(0.2)
            answer = client.post("/score", json={"transactions": [transaction]})
            return answer.raise_for_status().json()["results"][0]["score"]
        finally:
            server.terminate()


if __name__ == "__main__":
    for module in pkgutil.walk_packages(gpufraud.__path__, "gpufraud."):
        if not module.name.endswith(RUN_NOT_IMPORTED):
            importlib.import_module(module.name)
    command("--help")
    for name in typer.main.get_group(app).commands:
        command(name, "--help")
    command("simulate", "--customers=60", "--terminals=100", "--days=60", "--out=payments.csv")
    quick = "--trials=4", "--label-delay=3d", "--set=search.max_trees=10", "--set=search.folds=2"
    command("tune", "payments.csv", "--entity=TERMINAL_ID", *quick)
    command("score", "payments", "payments.csv", "--out=scores.parquet")
    last = pd.read_csv("payments.csv").to_dict("records")[-1]
    assert 0 <= served_score(last | {"TRANSACTION_ID": -1}) <= 1
