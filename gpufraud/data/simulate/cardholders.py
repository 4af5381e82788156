"""The hidden truth behind the IEEE-CIS-shaped files: who pays, when, and which payments are fraud.

Cardholders arrive and leave at a steady rate, so volume and fraud share are level over time.
"""

from dataclasses import dataclass

import numpy as np

from gpufraud.data.simulate.draws import choose, ranks

DAY_SECONDS = 86_400
GAP_DAYS = 30
FRAUD_SHARE = 0.035
REGULAR_SHARE = 0.4  # the others pay on their first day only
MEAN_STAY_DAYS = 200
MEAN_DAILY_RATE = 0.104
MAX_ISSUERS = 14_000
REGIONS = 330
NO_REGION = -1
# Traffic by hour of TransactionDT: the shop's night falls around hour 9.
HOURLY_TRAFFIC = np.interp(np.arange(24), [0, 6, 9, 11, 16, 19, 23], [64, 11, 4, 10, 65, 72, 68])


@dataclass(frozen=True)
class Cardholders:
    """One entry per cardholder. No two share an issuer, a region and a first day."""

    issuer: np.ndarray  # stands behind card1 to card6
    region: np.ndarray  # stands behind addr1
    first_day: np.ndarray
    stay_days: np.ndarray

    @property
    def abroad(self) -> np.ndarray:
        return self.region == NO_REGION


@dataclass(frozen=True)
class Payments:
    """One entry per payment in time order: `train_rows` of training, then the test period."""

    holder: np.ndarray
    time: np.ndarray
    day: np.ndarray
    fraud: np.ndarray
    train_rows: int


def is_foreign(issuer: np.ndarray) -> np.ndarray:
    """By popularity rank and not by chance, so that small samples have the same foreign share."""
    return issuer % 9 == 4


def draw_cardholders(rng: np.random.Generator, customers: int, days: int) -> Cardholders:
    horizon = 2 * days + GAP_DAYS
    regular = rng.random(customers) < REGULAR_SHARE
    established = regular & (rng.random(customers) < MEAN_STAY_DAYS / (MEAN_STAY_DAYS + horizon))
    age = np.minimum(rng.exponential(MEAN_STAY_DAYS, customers), 640).astype(np.int64)
    first_day = np.where(established, -age, rng.integers(1, horizon + 1, customers))
    stay_days = np.maximum(1 - first_day, 0) + rng.exponential(MEAN_STAY_DAYS, customers) * regular

    # Few issuers, each mostly in one region: card1 + addr1 is shared by many at any size.
    issuers = min(max(customers // 25, 10), MAX_ISSUERS)
    home_region = ranks(rng, REGIONS, issuers)
    issuer, region = np.empty((2, customers), np.int64)
    clashing = np.arange(customers)
    while count := len(clashing):
        drawn = ranks(rng, issuers, count, flatness=4)
        local = np.where(rng.random(count) < 0.8, home_region[drawn], ranks(rng, REGIONS, count))
        issuer[clashing] = drawn
        region[clashing] = np.where(is_foreign(drawn), NO_REGION, local)
        key = (first_day * issuers + issuer) * (REGIONS + 1) + region
        order = np.argsort(key, kind="stable")
        clashing = order[1:][np.diff(key[order]) == 0]
    return Cardholders(issuer, region, first_day, stay_days)


def draw_payments(rng: np.random.Generator, holders: Cardholders, days: int) -> Payments:
    customers = len(holders.first_day)
    start = np.maximum(holders.first_day, 1)
    end = np.minimum(holders.first_day + holders.stay_days, 2 * days + GAP_DAYS + 1)
    rate = rng.gamma(3, MEAN_DAILY_RATE / 3, customers)
    returning = np.repeat(np.arange(customers), rng.poisson(rate * (end - start)))
    newcomer = np.flatnonzero(holders.first_day >= 1)
    return_day = rng.uniform(start[returning], end[returning]).astype(np.int64)

    holder = np.concatenate([newcomer, returning])
    day = np.concatenate([holders.first_day[newcomer], return_day])
    observed = (day <= days) | (day > days + GAP_DAYS)
    holder, day = holder[observed], day[observed]
    hour = choose(rng, HOURLY_TRAFFIC, len(day))
    packed = np.sort(
        (day * DAY_SECONDS + hour * 3600 + rng.integers(3600, size=len(day))) << 32 | holder
    )
    holder, time = packed & 0xFFFF_FFFF, packed >> 32
    day = time // DAY_SECONDS
    train_rows = int(np.searchsorted(day, days, side="right"))
    return Payments(
        holder, time, day, _plant_fraud(rng, holders, holder, day, train_rows), train_rows
    )


def _plant_fraud(
    rng: np.random.Generator,
    holders: Cardholders,
    holder: np.ndarray,
    day: np.ndarray,
    train_rows: int,
) -> np.ndarray:
    """Compromise cardholders, the riskier first, until training rows reach the fraud share."""
    customers = len(holders.first_day)
    # Half are stolen cards from the start; the others turn at some point of their stay.
    clean_part = np.maximum(rng.uniform(-1, 1, customers), 0)
    turning_day = holders.first_day + np.floor(holders.stay_days * clean_part)
    exposed = day >= turning_day[holder]

    risk = np.where(holders.abroad, 2.5, 1.0)
    queue = np.argsort(rng.exponential(size=customers) / risk)
    frauds = np.bincount(holder[:train_rows][exposed[:train_rows]], minlength=customers)
    needed = np.searchsorted(np.cumsum(frauds[queue]), FRAUD_SHARE * train_rows) + 1
    compromised = np.zeros(customers, bool)
    compromised[queue[:needed]] = True
    return exposed & compromised[holder]
