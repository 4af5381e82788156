"""The public names: each is listed, documented with an example, and that example works."""

import doctest
import inspect
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from training_kit import payments

import gpufraud

PUBLIC = {name: getattr(gpufraud, name) for name in gpufraud.__all__}
VERBS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
VERBS |= {"Features": gpufraud.Features}
VERBS |= {
    f"Model.{name}": value
    for name, value in vars(gpufraud.Model).items()
    if inspect.isfunction(value) and not name.startswith("_")
}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Two files, and two versions of a model of the first."""
    folder = tmp_path_factory.mktemp("examples")
    rows = payments(days=110, customers=40)
    is_later = rows.TX_DATETIME.max() - pd.Timedelta(days=30) < rows.TX_DATETIME
    rows[~is_later].to_csv(folder / "payments.csv", index=False)
    rows[is_later].to_csv(folder / "later.csv", index=False)
    roles = {"entity": ["CUSTOMER_ID", "TERMINAL_ID"], "label_delay": "7d"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENTOML_HOME", str(folder / "home"))
        for _ in range(2):
            gpufraud.tune(folder / "payments.csv", trials=1, **roles)
    return folder


@pytest.mark.parametrize("name", VERBS)
def test_a_verbs_example_works(name, template, home, tmp_path, monkeypatch):
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names = {"gpufraud": gpufraud, "np": np, "pd": pd, "Path": Path}
    names |= {name: pd.read_csv(f"{name}.csv") for name in ("payments", "later")}
    names |= {n: value for n, value in PUBLIC.items() if n not in names}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(VERBS[name]), names, name, None, 0)
    assert test.examples, f"{name} has no example"
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test).failed


def test_every_public_name_is_listed_and_in_the_reference():
    reference = (Path(__file__).parent.parent / "docs" / "python.md").read_text()
    assert set(dir(gpufraud)).issuperset(PUBLIC)
    assert [
        name
        for name in VERBS
        if f"`{name.removeprefix('Model.')}" not in reference.replace("`model.", "`")
    ] == []
    assert (Path(gpufraud.__file__).parent / "py.typed").exists()


def test_the_references_examples_work(template, home, monkeypatch):
    page = (Path(__file__).parent.parent / "docs" / "python.md").read_text()
    monkeypatch.chdir(template)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert len(names["scores"]) == len(names["risk"]) == 1000
