"""Data in parts on a cluster, against the same folder read by one process."""

import os
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from cluster_kit import local_cluster
from distributed import Client, WorkerPlugin
from released_kit import cli

import gpufraud
from gpufraud.cluster.backend import DaskBackend
from gpufraud.data.simulate import simulate_handbook
from gpufraud.data.simulate.processor import DOLLARS, simulate_processor
from gpufraud.errors import InputError
from gpufraud.evaluation.gate.stored import RIVAL_SCORE
from gpufraud.progress import Progress
from gpufraud.registry import Registry
from gpufraud.training.sources import configure, read_training_data

ROWS, DAY = 6000, 86400
FEATURES = {
    "label_delay": "5d",
    "labels_as_of": "final",
    "entities": {"card": ["card"], "place": ["shop", "country"]},
    "frequencies": ["card", ["shop", "country"]],
    "aggregates": [{"of": "amount", "by": ["card", "shop"], "stats": ["mean", "std", "distinct"]}],
    "helpers": {"payee": "points % 70"},
    "extra_history": [
        {"of": "shop", "by": "card", "over": ["7d", "all"], "stats": "distinct"},
        {"of": "amount", "by": "card", "seen_as": "payee", "stats": ["count", "max"]},
        {"of": "label", "by": "place", "besides": "card", "stats": "mean"},
    ],
}
# With its history declared, a tune searches for no features.
QUICK = {"trials": 1, "max_trees": 10, "folds": 2, "history": [{"of": "label", "stats": "mean"}]}


@pytest.fixture(scope="module")
def scheduler():
    with local_cluster() as cluster:
        yield cluster.scheduler_address


def payments():
    """Shuffled, with tied times and missing keys. Two shops are where the fraud is."""
    rng = np.random.default_rng(0)
    shop = rng.integers(40, size=ROWS)
    return pd.DataFrame(
        {
            "id": [f"t{number}" for number in range(ROWS)],
            "time": 1_700_000_000 + rng.integers(200, size=ROWS) * DAY // 2,
            "card": np.where(rng.random(ROWS) < 0.1, None, rng.integers(60, size=ROWS)),
            "shop": [f"shop {number}" for number in shop],
            "country": rng.choice(["de", "fr", "it", None], ROWS),
            "amount": rng.gamma(2, 30, ROWS).round(2),
            "points": rng.integers(100, size=ROWS),
            "is_fraud": (rng.random(ROWS) < np.where(shop < 2, 0.7, 0.02)) * 1,
        }
    )


def write_parts(frame, folder):
    """The second part has only a header, and the last repeats rows of the others and its own."""
    folder.mkdir()
    frame = frame.copy()
    frame.loc[4321, "points"] = 2**24 + 1  # one row decides that this column needs float64
    frame.loc[frame.index < 2000, "country"] = frame["country"].fillna("de")
    retries = frame.iloc[:300].assign(time=frame["time"].max() + DAY)
    earlier = frame.iloc[300:350].assign(time=frame["time"].min())
    last = pd.concat([frame.iloc[4000:], frame.iloc[3900:4100], retries, earlier])
    for number, part in enumerate([frame.iloc[:2000], frame.iloc[:0], frame.iloc[2000:4000], last]):
        part.to_csv(folder / f"part-{number}.csv", index=False)
    return {**FEATURES, "files": [str(folder)]}


def with_label_column(folder):
    return write_parts(payments(), folder / "parts")


def with_side_and_chargeback_files(folder):
    frame, rng = payments(), np.random.default_rng(1)
    devices = frame[["id"]].sample(frac=0.5, random_state=0)
    devices.assign(device=rng.choice(["phone", "live_scorer"], len(devices))).to_csv(
        folder / "devices.csv", index=False
    )
    frauds = frame[frame["is_fraud"] == 1]
    reports = pd.DataFrame({"id": frauds["id"], "reported": frauds["time"] + 3 * DAY, "verdict": 1})
    withdrawn = reports.iloc[::4].assign(reported=lambda r: r["reported"] + 9 * DAY, verdict=0)
    pd.concat([reports, withdrawn]).to_csv(folder / "chargebacks.csv", index=False)
    return write_parts(frame.drop(columns="is_fraud"), folder / "parts") | {
        "side_files": [{"file": str(folder / "devices.csv")}],
        "labels": str(folder / "chargebacks.csv"),
    }


def without_ids(folder):
    config = write_parts(payments().drop(columns="id"), folder / "parts")
    return config | {"drop_identical_rows": True}


def with_entities_to_discover(folder):
    frame = simulate_handbook(days=60, customers=100, terminals=200, seed=0).to_pandas()
    (folder / "parts").mkdir()
    for number in range(4):
        frame.iloc[number::4].to_parquet(folder / "parts" / f"{number}.parquet", index=False)
    return {"files": [str(folder / "parts")], "label_delay": "5d"}


@pytest.mark.parametrize(
    "case",
    [with_label_column, with_side_and_chargeback_files, without_ids, with_entities_to_discover],
)
def test_features_equal_those_of_one_process(case, scheduler, tmp_path):
    config, progress = case(tmp_path), Progress()
    spread = gpufraud.build_features(config, scheduler=scheduler, progress=progress)
    assert "4 parts are read by the Dask workers" in progress.notes[0]
    assert any(name.startswith("fraud_share_by") for name in spread.columns), progress.notes
    pd.testing.assert_frame_equal(spread, gpufraud.build_features(config), check_exact=True)


def test_a_processors_export_is_read_alike_from_a_sample(scheduler, tmp_path):
    """With side tables, currencies, declines, disputes, and orders that span parts."""
    files = {name: table.to_pandas() for name, table in simulate_processor(200, 250).items()}
    frame = files["payments.csv"].assign(sku="first")
    frame = pd.concat([frame, frame.iloc[::7].assign(sku="second", amount=5.0)])
    frame["billing_country"] = frame["billing_country"].mask(frame.index % 9 == 0, "fr")
    (tmp_path / "parts").mkdir()
    for number in range(3):
        frame.iloc[number::3].to_csv(tmp_path / "parts" / f"{number}.csv", index=False)
    files["disputes.csv"].to_csv(tmp_path / "disputes.csv", index=False)
    files["merchants.csv"].to_csv(tmp_path / "merchants.csv", index=False)
    options = {
        "side_files": [tmp_path / "merchants.csv", files["customers.csv"]],
        "labels": tmp_path / "disputes.csv",
        "fraud_values": ["fraudulent"],
        "rates": DOLLARS,
        "item_rows": True,
        "entity": ["customer_id", "merchant_id"],
    }
    alone = gpufraud.build_features(tmp_path / "parts", **options, progress=(here := Progress()))
    options |= {"scheduler": scheduler, "driver_rows": 1000, "progress": (there := Progress())}
    spread = gpufraud.build_features(tmp_path / "parts", **options)
    assert {"days_since_signup_date", "mcc", "amount_in_usd"} <= set(spread.columns)
    assert not {"sku", "status"} & set(spread.columns)
    assert there.notes[1:] == here.notes[1:]
    pd.testing.assert_frame_equal(spread, alone, check_exact=True)


def test_the_driver_holds_no_data_column(scheduler, tmp_path):
    config = configure(with_side_and_chargeback_files(tmp_path), None, {"scheduler": scheduler})[0]
    alone = read_training_data(config, None, "key", Progress())
    with Client(scheduler, set_as_default=False) as client:
        spread = read_training_data(config, None, "key", Progress(), backend=DaskBackend(client))
        rows = np.arange(0, len(alone.table), 7)
        for name in alone.table.schema.columns:  # all but the first two were read ahead
            ours, theirs = (own.table.column(name, rows) for own in (spread, alone))
            if name in alone.table.levels:
                ours, theirs = (np.append(c.levels, None)[c.codes] for c in (ours, theirs))
            np.testing.assert_array_equal(ours, theirs)
    assert not set(spread.table.frame.columns) & set(spread.table.schema.columns)
    assert spread.table.schema == alone.table.schema
    assert spread.table.schema.columns["points"].kind == "float64"
    assert (spread.last_rows, spread.config) == (alone.last_rows, alone.config)


def test_tune_registers_an_ordinary_bundle(scheduler, tmp_path, home):
    config, options = with_label_column(tmp_path), {"trials": 2, "max_trees": 40, "folds": 2}
    alone = gpufraud.tune(config, name="alone", **options)
    spread = gpufraud.tune(config, name="spread", scheduler=scheduler, driver_rows=3000, **options)
    for figure in ("rows", "frauds", "duplicates", "fingerprint"):
        assert spread.card[figure] == alone.card[figure]
    assert spread.holdout["roc_auc"] == pytest.approx(alone.holdout["roc_auc"], abs=0.05)
    bundles = [Registry().resolve(name).load() for name in ("alone", "spread")]
    # Selection saw thinned rows, but the holdout and the history are whole.
    np.testing.assert_array_equal(*(bundle.holdout["row"] for bundle in bundles))
    np.testing.assert_array_equal(*(bundle.log.time for bundle in bundles))
    scores = gpufraud.load("spread").score(frame := payments())["score"]
    risky = frame["shop"].isin(["shop 0", "shop 1"])
    assert scores[risky].mean() > 5 * scores[~risky].mean()


def test_retraining_is_compared_with_production(scheduler, tmp_path, home):
    config, frame = with_label_column(tmp_path), payments()
    gpufraud.tune(frame[frame["time"] < frame["time"].median()], **FEATURES, **QUICK)
    run = gpufraud.tune(config, scheduler=scheduler, **QUICK)
    assert run.alias == "candidate"
    assert np.isfinite(Registry().resolve(run.model).load().holdout[RIVAL_SCORE]).all()


def test_a_bad_value_is_reported_with_its_part_and_row(scheduler, tmp_path):
    frame = payments().astype({"amount": object})
    frame.loc[2006, "amount"] = "abc"
    config = write_parts(frame, tmp_path / "parts")
    with pytest.raises(InputError, match=r"part-2.csv, line 8, row 7, column 'amount'"):
        gpufraud.build_features(config, scheduler=scheduler)


def test_the_command_takes_a_relative_folder(scheduler, tmp_path, monkeypatch):
    with_label_column(tmp_path)
    monkeypatch.chdir(tmp_path)  # the workers stay where they started
    cli("features", "parts", "--entity", "card", "--scheduler", scheduler, "--out", "f.csv")
    alone = gpufraud.build_features(tmp_path / "parts", entity="card", out=tmp_path / "alone.csv")
    assert len(alone) > ROWS
    assert (tmp_path / "f.csv").read_bytes() == (tmp_path / "alone.csv").read_bytes()


class DiesInTheFinalFit(WorkerPlugin):
    """The first worker to start boosting with the others dies."""

    name = "dies"

    def __init__(self, marker):
        self.marker = marker

    def setup(self, worker):
        import xgboost

        original = xgboost.Booster.update

        def update(*arguments, **named):
            if xgboost.collective.is_distributed():
                with suppress(FileExistsError):
                    self.marker.touch(exist_ok=False)
                    os._exit(1)
            return original(*arguments, **named)

        xgboost.Booster.update = update


def test_a_final_fit_that_loses_a_worker_starts_again(scheduler, tmp_path, home):
    with Client(scheduler, set_as_default=False) as client:
        client.register_plugin(DiesInTheFinalFit(marker := tmp_path / "died"))
    run = gpufraud.tune(with_label_column(tmp_path), scheduler=scheduler, **QUICK)
    assert marker.exists()
    assert run.holdout["roc_auc"] > 0.7
