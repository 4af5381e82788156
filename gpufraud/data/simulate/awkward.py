"""Handbook payments with the columns that real files add, for checks that must reach all code."""

import numpy as np
import pyarrow as pa

from gpufraud.data.simulate.handbook import simulate_handbook
from gpufraud.durations import DAY, HOUR

_EMAILS = ["ann@gmail.com", "bo@Hotmail.co.uk", "cy@shop.example", "yahoo.fr"]
_DEVICES = ["SM-G950F Build/NRD90M", "iOS 11.2.1", "Windows 10", "moto g(6)"]


def simulate_awkward(days: int, customers: int, seed: int = 0) -> pa.Table:
    """With tied times, missing keys and values, text, places, declines and late reports."""
    table = simulate_handbook(days, customers, 2 * customers, seed)
    rng, size = np.random.default_rng(seed), len(table)
    time = table["TX_DATETIME"].cast(pa.timestamp("us")).cast(pa.int64()).to_numpy()
    time = time // HOUR * HOUR
    customer, terminal = (table[name].to_numpy() for name in ("CUSTOMER_ID", "TERMINAL_ID"))
    fraud = table["TX_FRAUD"].to_numpy() == 1
    places = rng.uniform([[-60], [-180]], [[60], [180]], (2, 2 * customers))[:, terminal]

    def with_gaps(values: np.ndarray) -> pa.Array:
        return pa.array(values, mask=rng.random(size) < 0.03)

    reported = time + rng.integers(0, 12 * DAY, size)
    return pa.table(
        {
            "id": table["TRANSACTION_ID"],
            "time": pa.array(time, pa.timestamp("us")),
            "amount": table["TX_AMOUNT"],
            "customer": with_gaps(customer),
            "terminal": with_gaps(terminal),
            "email": with_gaps(np.array(_EMAILS)[customer % len(_EMAILS)]),
            "device": with_gaps(rng.choice(_DEVICES, size)),
            "latitude": with_gaps(places[0]),
            "longitude": with_gaps(places[1]),
            "card_age": with_gaps(time // DAY - time[0] // DAY + customer % 97),
            "declined": rng.random(size) < 0.02,
            "fraud": fraud,
            "reported": pa.array(reported, pa.timestamp("us"), mask=~fraud),
        }
    )
