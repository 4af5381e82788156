"""Freeze the installed gpufraud as test fixtures: `python scripts/freeze_release.py v2`.

Run it once, on the commit that is released, with redis-server or valkey-server installed. The tests
`tests/test_released_*.py` then hold every later commit to what it wrote in `tests/released/v2/`.
A frozen release is never made again: a test that fails on one has found a break for its users.

| file | holds |
| --- | --- |
| `data.zip` | the simulated transactions and the config |
| `home.zip` | a BENTOML_HOME with two versions, their aliases and history, and the study |
| `export.zip` | `exported.zip`, the second version as `gpufraud models export` wrote it |
| `sqlite.zip`, `redis.json.xz` | a live state on each store, after the same traffic |
| `recorded.json.xz` | what the release printed and answered, then and for later rows |
| `examples.json` | the commands, calls, Python and configs that its README and docs show |
"""

import argparse
import json
import os
import re
import shutil
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import chdir, closing
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

import released_kit as kit  # noqa: E402
from released_kit import ID, LABEL, NAME, SIDE_FILE, TIME, cli, cli_json  # noqa: E402

# Every feature is kept, and each tree sees few of them, so that a change in any moves the scores.
CONFIG = """\
name: payments
files: first.csv
side_files: [{file: terminals.csv, key: TERMINAL_ID}]
device: cpu
label: TX_FRAUD
time: TX_DATETIME
id: TRANSACTION_ID
amount: TX_AMOUNT
label_delay: 7d
labels_as_of: final
derived: {price_per_item: amount / items}
entities: {card: CUSTOMER_ID, terminal: TERMINAL_ID, card_region: [CUSTOMER_ID, region]}
frequencies: [terminal, [channel, region]]
aggregates: [{of: amount, by: card, stats: [mean, std]}]
history:
  - {of: amount, by: card, over: [1d, 14d, all], stats: [count, mean, zscore]}
  - {of: amount, by: card_region, over: 7d, stats: [sum, since_last]}
  - {of: amount, by: terminal, over: 7d, stats: [count], where: night}
  - {of: TERMINAL_ID, by: card, over: [7d, all], stats: [distinct, is_new]}
  - {of: [latitude, longitude], by: card, stats: [distance]}
  - {of: label, by: [terminal, card], over: [7d, all], stats: [sum, rate]}
cleaning: {min_group_gain: null, importance_kept: null}
search:
  trials: 2
  max_trees: 60
  xgboost: {colsample_bytree: 0.2, max_depth: 4, min_child_weight: 0.1}
decision: {false_positive_rate: 0.05, decline_false_positive_rate: 0.005}
"""
# Each file's first day, and the day after its last. The first three have labels.
PERIODS = {
    "first": (0, 45),
    "second": (0, 52),
    "batch": (44, 55),
    "ingested": (45, 55),
    "served": (55, 67),
    "later": (67, 70),
    "latest": (70, 72),
}
# Labels are given only for rows older than the delay, which count under any rule for young ones.
REPORT_AFTER = pd.Timedelta(days=8)


def write_data():
    """Returns the frauds, which the files of live rows do not show."""
    sizes = "--days", 72, "--customers", 50, "--terminals", 100, "--seed", 2
    cli("simulate", *sizes, "--out", "all.parquet")
    rows = pd.read_parquet("all.parquet")
    rows = rows[[ID, TIME, "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT", LABEL]]
    Path("all.parquet").unlink()
    random, terminals = np.random.default_rng(0), np.unique(rows["TERMINAL_ID"])
    rows["channel"] = random.choice(["chip", "online", "swipe", None], len(rows))
    rows["items"] = random.integers(1, 6, len(rows))
    # So few customers have too few frauds to grow trees on every kind of feature.
    rows.loc[(rows["channel"] == "online") & (rows["TX_AMOUNT"] > 120), LABEL] = 1
    side = {
        "TERMINAL_ID": terminals,
        "region": random.choice(["north", "south", "east", "west"], len(terminals)),
        "latitude": random.uniform(45, 50, len(terminals)).round(3),
        "longitude": random.uniform(0, 8, len(terminals)).round(3),
    }
    pd.DataFrame(side).to_csv(SIDE_FILE, index=False)
    day = (rows[TIME] - rows[TIME].min().normalize()).dt.days
    for place, (name, period) in enumerate(PERIODS.items()):
        part = rows[day.between(*period, inclusive="left")]
        (part if place < 3 else part.drop(columns=LABEL)).to_csv(f"{name}.csv", index=False)
    frauds = rows[(rows[LABEL] == 1) & (day >= PERIODS["ingested"][0])]
    due = frauds[TIME] <= pd.Timestamp(pd.read_csv("ingested.csv")[TIME].max()) - REPORT_AFTER
    frauds.loc[due, [ID]].to_csv("chargebacks.csv", index=False)
    Path("payments.yaml").write_text(CONFIG)
    Path("second.yaml").write_text(CONFIG.replace("first.csv", "second.csv"))
    return frauds[~due]


def make_registry(out):
    # A card holds its side files' full paths, which would name this machine.
    with mock.patch("gpufraud.data.inputs._with_full_paths", lambda config: config):
        for config in "payments.yaml", "second.yaml":
            cli("tune", config)
    cli("models", "promote", f"{NAME}:2", "--to", "shadow", "--reason", "watch it first")
    Path("export").mkdir()
    cli("models", "export", f"{NAME}:2", "--out", "export/exported.zip")
    pack(Path("export"), out / "export.zip")  # an export is not compressed
    models = [f"{NAME}:1", f"{NAME}:2"]
    shown = {model: cli_json("models", "show", model) for model in models}
    for card in shown.values():
        del card["path"]
    return {
        "list": cli_json("models", "list"),
        "history": cli_json("models", "history", NAME),
        "show": shown,
        "compare": cli_json("models", "compare", f"{NAME}:2"),
        "scores": {model: kit.scored(model, "batch.csv") for model in models},
    }


def make_state(state, frauds):
    """An ingest, then traffic with labels as they fall due, under a shadow."""
    files = "ingested.csv", SIDE_FILE, "--labels", "chargebacks.csv"
    with kit.service(NAME, "--state", state):
        pass  # only a service starts a second state for a name
    cli("ingest", NAME, *files, "--state", state)
    rows, answers, labels = kit.requests("served.csv"), [], []
    rows[40], rows[60] = rows[60], rows[40]  # one comes early, and one late

    def report(*new):
        assert kit.post(client, "/label", labels=new)["accepted"] == len(new)
        labels.extend(new)

    with kit.service(NAME, "--state", state, "--shadow", f"{NAME}@shadow") as client:
        for at in range(0, len(rows), 200):
            part = rows[at : at + 200]
            answers += kit.answers(client, part[:5], size=1) + kit.answers(client, part[5:])
            due = frauds[TIME] <= pd.Timestamp(part[-1][TIME]) - REPORT_AFTER
            if due.any():
                report(*({"id": own, "fraud": True} for own in frauds.loc[due, ID].tolist()))
            frauds = frauds[~due]
        reported = {label["id"] for label in labels}
        declined = next(row[ID] for row in rows if row[ID] not in reported)
        corrected = labels[-1]["id"]
        report({"id": corrected, "fraud": False}, {"id": declined, "declined": True})
        kit.wait_until(lambda: all(row.get("shadow_version") for row in kit.decision_log(state)))
    return {
        "answers": answers,
        "labels": labels,
        "corrected": corrected,
        "decisions": kit.decision_log(state),
        "monitor": cli_json("monitor", NAME, "--state", state),
    }


def serve_on(state):
    """What the release answers on top of the frozen state, before and after a promotion."""
    later, latest = kit.requests("later.csv"), kit.requests("latest.csv")
    with kit.service(NAME, "--state", state) as client:
        found = {"later": kit.answers(client, later)}
        cli("models", "promote", f"{NAME}:2", "--force")
        kit.wait_for_version(client, f"{NAME}:2", latest[0])
        found["promoted"] = kit.answers(client, latest)
    cli("models", "rollback", NAME)
    return found


def examples():
    found = {}
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        blocks = re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)
        shell = "".join(text for kind, text in blocks if kind == "sh").replace("\\\n", " ")
        calls = re.findall(r"curl localhost:3000(\S+) -d '(.*?)'", shell, re.DOTALL)
        shown = {
            "commands": re.findall(r"^gpufraud .*?(?=\s+#|$)", shell, re.MULTILINE),
            "calls": [{"path": path, "body": json.loads(body)} for path, body in calls],
            "python": [text for kind, text in blocks if kind == "python"],
            "yaml": [text for kind, text in blocks if kind == "yaml"],
        }
        if any(shown.values()):
            found[page.name] = shown
    return found


def pack(folder, archive):
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_LZMA) as packed:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            packed.write(path, path.relative_to(folder))


def check_for_paths(out, *folders):
    texts = {path.name: json.dumps(kit.read_json(path)).encode() for path in out.glob("*.xz")}
    for path in out.glob("*.zip"):
        with zipfile.ZipFile(path) as packed:
            texts |= {f"{path.name}/{name}": packed.read(name) for name in packed.namelist()}
    if named := [name for name, text in texts.items() if any(bytes(f) in text for f in folders)]:
        sys.exit(f"a path of this machine is in {', '.join(named)}")


def freeze(scratch):
    home, data, out = scratch / "home", Path.cwd(), scratch / "out"
    out.mkdir()
    frauds = write_data()
    pack(data, out / "data.zip")
    recorded = {"version": cli("--version").strip(), **make_registry(out)}
    pack(home, out / "home.zip")

    state, backup = scratch / "state", scratch / "backup"
    recorded["sqlite"] = make_state(str(state), frauds)
    backup.mkdir()
    for file in state.glob("*.sqlite"):
        with closing(sqlite3.connect(file)) as database:
            database.execute("VACUUM INTO ?", [str(backup / file.name)])
    pack(backup, out / "sqlite.zip")
    with kit.redis_server() as url:
        recorded["redis"] = make_state(url, frauds)
        kit.write_json(out / "redis.json.xz", kit.dump_redis(url))
        recorded["redis"] |= serve_on(url)
    recorded["sqlite"] |= serve_on(str(state))

    kit.write_json(out / "recorded.json.xz", recorded)
    (out / "examples.json").write_text(json.dumps(examples(), indent=1) + "\n")
    check_for_paths(out, scratch, ROOT, Path(sys.prefix))
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("release", help="the new folder's name, such as v2")
    target = kit.RELEASED / parser.parse_args().release
    if target.exists():
        parser.error(f"{target.name} is frozen already")
    if not kit.REDIS_SERVER:
        parser.error("install redis-server or valkey-server")
    for name in [name for name in os.environ if name.startswith("GPUFRAUD_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        # The registry's history names the user.
        os.environ.update(BENTOML_HOME=str(scratch / "home"), LOGNAME="release")
        (scratch / "data").mkdir()
        with chdir(scratch / "data"):
            shutil.copytree(freeze(scratch), target)
    for path in sorted(target.iterdir()):
        print(f"{path.stat().st_size:>9,}  {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
