"""Files whose plainest reading is a wrong one."""

import numpy as np
import pandas as pd
import pytest
from reading_kit import contents, load

from gpufraud.data.io.files import read_source
from gpufraud.data.io.raw import Reading
from gpufraud.data.table import LABEL
from gpufraud.errors import InputError

TIMES = pd.date_range("2024-01-01 09:30", periods=200, freq="11h")
PAYMENTS = pd.DataFrame(
    {
        "id": [f"{n:04}" for n in range(900, 1100)],
        "time": TIMES,
        "amount": np.arange(200) % 37 + 0.5,
        "fraud": np.arange(200) % 20 == 0,
    }
)


@pytest.mark.parametrize(
    "form",
    [
        *("%y-%m-%d %H:%M", "%y/%m/%d %H:%M", "%d/%m/%y %H:%M", "%Y-%m-%d-%H.%M.%S.%f"),
        *("%Y年%m月%d日 %H:%M", "%d/%b/%Y:%H:%M:%S +0000", "%d/%m/%Y %Hh%M"),
        "%b %d, %Y at %I:%M %p",
    ],
)
def test_times_are_read_as_they_were_written(form):
    table = load(PAYMENTS.assign(time=TIMES.strftime(form)))
    assert contents(table)["time"] == list(map(str, TIMES))


def test_days_and_months_that_a_spreadsheet_swapped_are_refused():
    mixed = np.where(TIMES.day > 12, TIMES.strftime("%d/%m/%Y"), TIMES.strftime("%m/%d/%Y"))
    with pytest.raises(InputError, match="2024-02-01 stands for 2024-01-02"):
        load(PAYMENTS.assign(time=mixed))
    assert len(load(PAYMENTS.sample(frac=1, random_state=0))) == 200


def test_a_label_that_marks_the_good_rows_is_a_question():
    inverted = PAYMENTS.assign(fraud=~PAYMENTS.fraud).rename(columns={"fraud": "is_not_fraud"})
    with pytest.raises(InputError, match=r"95% of the rows.*fraud_values=\[0\]"):
        load(inverted)
    assert load(inverted, fraud_values=[0]).array(LABEL).tolist() == PAYMENTS.fraud.tolist()


def test_labels_that_lost_their_leading_zeros_are_refused():
    rows, reported = PAYMENTS.drop(columns="fraud"), PAYMENTS.loc[PAYMENTS.fraud, ["id"]]
    with pytest.raises(InputError, match=r"5 ids.*'0900'.*leading zeros"):
        load(rows, labels=reported.astype(int))
    assert len(load(rows, labels=pd.concat([reported, reported + "7"])).reports.id) == 20


def test_a_row_for_each_stage_of_a_payment_is_a_question():
    settled = PAYMENTS.assign(time=TIMES + pd.Timedelta(days=2))
    with pytest.raises(InputError, match=r"200 rows .* each stage.*item_rows=false"):
        load(pd.concat([PAYMENTS, settled]), id="id")
    assert len(load(pd.concat([PAYMENTS, settled]), id="id", item_rows=False)) == 400
    assert len(load(pd.concat([PAYMENTS, settled.assign(amount=99.0)]), id="id")) == 400


def test_an_id_is_found_in_exports_that_overlap():
    table = load(pd.concat([PAYMENTS, PAYMENTS[50:]]))
    assert (table.schema.id, len(table)) == ("id", 200)


def test_a_list_of_records_is_no_list_of_files():
    with pytest.raises(InputError, match="expected a path or a data frame"):
        read_source(PAYMENTS.to_dict("records"), Reading())
