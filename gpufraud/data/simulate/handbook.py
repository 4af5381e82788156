"""Card payments with the three fraud scenarios of the Fraud Detection Handbook.

1. Every amount over 220 is fraud.
2. Every payment at a compromised terminal is fraud, for 28 days.
3. A third of a compromised customer's payments are fraud, at five times the amount, for 14 days.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpufraud.data.simulate.arguments import check_arguments
from gpufraud.data.simulate.arrays import number_array

START = np.datetime64("2018-04-01", "s")
DAY_SECONDS = 86_400
REACH_RADIUS = 5.0  # at one terminal per unit of area, about 75 terminals
ALWAYS_FRAUD_OVER = 220.0
TERMINAL_DAILY_RISK, TERMINAL_FRAUD_DAYS = 2 / 10_000, 28
CUSTOMER_DAILY_RISK, CUSTOMER_FRAUD_DAYS = 3 / 5_000, 14
STOLEN_SHARE, STOLEN_MULTIPLE = 1 / 3, 5
CUSTOMERS_PER_SEARCH = 1_024  # keeps the neighbour search's temporaries in cache


class Reach(NamedTuple):
    """Customer c pays at `terminals[first[c] : first[c] + size[c]]`."""

    terminals: np.ndarray
    first: np.ndarray
    size: np.ndarray


def simulate_handbook(
    days: int = 183, customers: int = 5_000, terminals: int = 10_000, seed: int = 0
) -> pa.Table:
    """Simulate about 1.9 payments per customer a day from 2018-04-01, sorted by time.

    The map and the number of compromises grow with the population, so the terminals within a
    customer's reach and the fraud share (about 0.84% over 183 days) hold at any size.
    """
    check_arguments(days, seed, customers=customers, terminals=terminals)
    rng = np.random.default_rng(seed)
    side = math.sqrt(terminals)
    reach = find_reach(rng.uniform(0, side, (2, customers)), rng.uniform(0, side, (2, terminals)))
    usual_amount = rng.uniform(5, 100, customers)
    daily_rate = rng.uniform(0, 4, customers) * (reach.size > 0)
    bad_terminals = _compromised(rng, terminals, TERMINAL_DAILY_RISK, TERMINAL_FRAUD_DAYS)
    bad_customers = _compromised(rng, customers, CUSTOMER_DAILY_RISK, CUSTOMER_FRAUD_DAYS)

    # Filling in place avoids a second copy. The total is Poisson, so ten deviations is room enough.
    expected_rows = daily_rate.sum() * days
    capacity = int(expected_rows + 10 * math.sqrt(expected_rows)) + 100
    columns: dict[str, np.ndarray] = {
        "TX_DATETIME": np.empty(capacity, np.int64),
        "CUSTOMER_ID": np.empty(capacity, np.int32),
        "TERMINAL_ID": np.empty(capacity, np.int32),
        "TX_AMOUNT": np.empty(capacity, np.float64),
        "TX_FRAUD": np.empty(capacity, np.int8),
    }
    rows = 0
    for day in range(days):
        second, customer = _arrivals(rng, daily_rate)
        pick = (rng.random(len(customer)) * reach.size[customer]).astype(np.int64)
        terminal = reach.terminals[reach.first[customer] + pick]
        amount = _amounts(rng, usual_amount[customer])

        exposed = np.flatnonzero(next(bad_customers)[customer])
        stolen = exposed[rng.random(len(exposed)) < STOLEN_SHARE]
        amount[stolen] *= STOLEN_MULTIPLE
        amount = amount.round(2)
        fraud = (amount > ALWAYS_FRAUD_OVER) | next(bad_terminals)[terminal]
        fraud[stolen] = True

        time = START.astype(np.int64) + day * DAY_SECONDS + second
        today = (time, customer, terminal, amount, fraud)
        for column, values in zip(columns.values(), today, strict=True):
            column[rows : rows + len(values)] = values
        rows += len(customer)

    arrays = {name: number_array(column[:rows]) for name, column in columns.items()}
    arrays["TX_DATETIME"] = arrays["TX_DATETIME"].view(pa.timestamp("s"))
    return pa.table({"TRANSACTION_ID": number_array(np.arange(rows, dtype=np.int64)), **arrays})


def find_reach(customer_xy: np.ndarray, terminal_xy: np.ndarray) -> Reach:
    """List the terminals near each customer, given non-negative (2, n) coordinates.

    Terminals are sorted by horizontal strip, then by x. A customer's candidates are then three
    short runs of that order, so the cost is linear in the population.
    """
    strip_length = max(customer_xy[0].max(), terminal_xy[0].max()) + 2 * REACH_RADIUS
    position = terminal_xy[1] // REACH_RADIUS * strip_length + terminal_xy[0]
    order = np.argsort(position).astype(np.int32)
    position, terminal_x, terminal_y = position[order], terminal_xy[0, order], terminal_xy[1, order]

    found, counts = [], []
    for start in range(0, customer_xy.shape[1], CUSTOMERS_PER_SEARCH):
        x, y = customer_xy[:, start : start + CUSTOMERS_PER_SEARCH]
        strips = (y // REACH_RADIUS)[:, None] + np.array([-1, 0, 1])
        centre = (strips * strip_length + x[:, None]).ravel()
        run_start = np.searchsorted(position, centre - REACH_RADIUS)
        run_length = np.searchsorted(position, centre + REACH_RADIUS) - run_start
        candidate = np.repeat(run_start - (np.cumsum(run_length) - run_length), run_length)
        candidate += np.arange(len(candidate))
        owner = np.repeat(np.arange(len(x)), run_length.reshape(-1, 3).sum(axis=1))
        squared = (terminal_x[candidate] - x[owner]) ** 2 + (terminal_y[candidate] - y[owner]) ** 2
        near = squared < REACH_RADIUS**2
        found.append(order[candidate[near]])
        counts.append(np.bincount(owner[near], minlength=len(x)))
    count = np.concatenate(counts)
    return Reach(np.concatenate(found), np.cumsum(count) - count, count)


def _compromised(
    rng: np.random.Generator, population: int, daily_risk: float, duration: int
) -> Iterator[np.ndarray]:
    """Yield, day after day, a mask of the members that are compromised."""
    days_left = np.zeros(population, np.int8)
    due = rng.random()
    while True:
        # Carrying the fraction over gives a small population its share, without Poisson noise.
        new, due = divmod(due + population * daily_risk, 1)
        days_left[rng.integers(population, size=int(new))] = duration
        active = days_left > 0
        yield active
        days_left -= active


def _arrivals(rng: np.random.Generator, daily_rate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One day's payments in time order: the second of the day, and the customer."""
    customer = np.repeat(np.arange(len(daily_rate)), rng.poisson(daily_rate))
    second = rng.normal(DAY_SECONDS / 2, 20_000, len(customer)).astype(np.int64)
    # Sorting one packed integer is several times faster than an argsort and two gathers.
    packed = (second << 32 | customer)[(second > 0) & (second < DAY_SECONDS)]
    packed.sort()
    return packed >> 32, packed & 0xFFFF_FFFF


def _amounts(rng: np.random.Generator, usual: np.ndarray) -> np.ndarray:
    multiple = rng.normal(1, 0.5, len(usual))
    negative = np.flatnonzero(multiple < 0)
    multiple[negative] = rng.uniform(0, 2, len(negative))
    return usual * multiple
