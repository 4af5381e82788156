"""Configs: their errors, their schema, `init`, and the manual's list of settings."""

import re
from pathlib import Path

import exports
import jsonschema
import pytest
import yaml
from reading_kit import contents, load

import gpufraud
from gpufraud.config import PRESETS, Config, read_config
from gpufraud.config.fields import Section
from gpufraud.errors import InputError

DOCS = Path(__file__).parent.parent / "docs"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lable: x", "unknown setting 'lable'; did you mean 'label'"),
        ("search: {trails: 3}", "search: unknown setting 'trails'; did you mean 'trials'"),
        ("history: [{stat: mean}]", "history.0: unknown setting 'stat'; did you mean 'stats'"),
        ("budget: 60s", "'budget'; did you mean 'search.budget'"),
        ("label: a\nlabel: b", "'label' is given twice"),
        ("label_delay: a month", "label_delay: 'a month' is not a duration"),
        ("label_delay: 30", "label_delay: '30' is not a duration"),
        ("device: gpu", "device: .*'cuda'"),
        ("encoding: klingon", "encoding: .*klingon"),
        ("search:\n\ttrials: 3", "line 2"),
        ("label: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("- a", "must hold settings"),
    ],
)
def test_a_mistake_is_named_on_one_line(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=f"c.yaml.*{message}") as error:
        read_config(tmp_path / "c.yaml")
    assert "\n" not in str(error.value)


def test_a_column_may_have_a_name_that_yaml_takes_for_something_else(tmp_path):
    (tmp_path / "c.yaml").write_text("id: No\nignore: [2024, 007, on]\nfraud_values: [yes, 01]")
    config = read_config(tmp_path / "c.yaml")
    assert (config.id, config.ignore) == ("No", ["2024", "007", "on"])
    assert config.fraud_values == ["yes", "01"]


def test_the_schema_takes_the_presets_and_the_manuals_examples_and_no_typo():
    schema = gpufraud.config_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    pages = [DOCS / f"{name}.md" for name in ("configuration", "own-data", "features")]
    texts = [
        t for page in pages for t in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text("utf-8"))
    ]
    texts += [path.read_text() for path in PRESETS.glob("*.yaml")]
    for document in map(yaml.safe_load, [*texts, "cleaning: {leak_auc: false}"]):
        validator.validate(document)
        Config.model_validate(document)
    for wrong in {"lable": "x"}, {"search": {"trials": 0}}, {"device": "gpu"}:
        assert not validator.is_valid(wrong)


def test_the_manual_lists_every_setting():
    manual = (DOCS / "configuration.md").read_text("utf-8") + (DOCS / "features.md").read_text(
        "utf-8"
    )
    names = {name for section in Section.__subclasses__() for name in section.model_fields}
    assert {name for name in names if not re.search(rf"[`.{{ ]{name}[`:]", manual)} == set()


def test_init_writes_a_config_that_reads_the_file_the_same_and_overwrites_nothing(tmp_path):
    source, out = exports.ledger(tmp_path), tmp_path / "configs" / "ledger.yaml"
    text = gpufraud.init(source, out=out, label_delay="7d").read_text("utf-8")
    for line in "label: Fraud Ind", "label_delay: 7d", "#   Cardholder Name: a person's name":
        assert line in text
    jsonschema.validate(yaml.safe_load(text), gpufraud.config_schema())
    assert contents(load(out)) == contents(load(source))
    with pytest.raises(InputError, match="exists"):
        gpufraud.init(source, out=out)
    assert out.read_text("utf-8") == text
