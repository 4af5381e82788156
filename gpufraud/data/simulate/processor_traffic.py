"""Who pays a processor's merchants, and the five kinds of fraud among them.

| kind | what gives it away |
| --- | --- |
| takeover | a customer's card on a new device, buying what can be resold |
| testing | a new account tries dozens of cards in minutes, with small donations |
| ring | new accounts that share a few devices |
| first party | nothing: the customer disputes a real purchase |
| new bin | late in the period, ordinary payments on cards of one new BIN |
"""

import numpy as np
import pandas as pd

from gpufraud.data.simulate.draws import choose, ranks

KINDS = pd.DataFrame.from_dict(
    {
        "ok": (0.0, 0.02, 0.03, 0.004),
        "takeover": (1.6, 0.1, 0.1, 0.93),
        "testing": (2.5, 0.3, 0.55, 0.93),
        "ring": (1.3, 0.06, 0.1, 0.93),
        "first party": (0.1, 0.02, 0.03, 1.0),
        "new bin": (0.2, 0.02, 0.05, 0.93),
    },
    orient="index",
    columns=["vendor_sees", "fails_check", "declined", "disputed"],
)
HOMES = {"US": 9, "DE": 3, "FR": 3, "GB": 3, "JP": 2}  # in these proportions
ELSEWHERE = ("US", "GB", "DE", "BR", "ID", "TR", "ZA")
# By merchant category code, the size of a purchase against the customer's usual one.
PURCHASES = {5411: 0.8, 5814: 0.5, 5691: 1.3, 5734: 0.6, 5732: 2.8, 4511: 3.5, 8398: 0.5}
RESOLD, CHARITY = (5734, 5732, 4511), (8398,)
MERCHANTS, BINS, NEW_BIN = 120, 60, 499_999
NEW_BIN_STARTS, NEW_BIN_DAYS = 0.83, 21  # the start is a share of all days


class Traffic:
    """Payments as numbers: days since the start, dollars, and a serial number for each thing."""

    def __init__(self, rng: np.random.Generator, days: int, customers: int) -> None:
        self._rng, self._days, self._customers = rng, days, customers
        self._people: list[pd.DataFrame] = []
        self._serial = 0
        self._bins = 400_000 + rng.choice(90_000, BINS, replace=False)
        self.mcc = rng.permutation(np.resize(list(PURCHASES), MERCHANTS))

    def payments(self) -> pd.DataFrame:
        """In time order."""
        rng, size = self._rng, self._customers
        regulars = self._join(
            np.where(rng.random(size) < 0.6, -1000, self._days) * rng.random(size)
        )
        parts = [self._ordinary(regulars), self._takeovers(regulars), self._card_tests()]
        rows = pd.concat([*parts, self._rings(), self._new_bin()])
        rows = rows[rows.day.between(0, self._days, inclusive="left")]
        return rows.sort_values("day", kind="stable", ignore_index=True)

    def people(self) -> pd.DataFrame:
        """Every account that `payments` opened, by customer number."""
        return pd.concat(self._people, ignore_index=True)

    def _ordinary(self, people: pd.DataFrame) -> pd.DataFrame:
        rng = self._rng
        active_days = self._days - people.joined.clip(lower=0)
        rows = _repeated(people, 1 + rng.poisson(rng.gamma(2.2, 0.03, len(people)) * active_days))
        joined, size = rows.joined.to_numpy(), len(rows)
        day = np.floor(rng.uniform(joined.clip(0), self._days)) + rng.beta(4, 2.5, size)
        # A new customer signs up in order to pay.
        at_signup = (joined > 0) & ~rows.customer.duplicated()
        day = np.where(at_signup | (day < joined), joined + rng.exponential(0.02, size), day)
        rows = self._buy(rows, day, np.where(rng.random(size) < 0.0015, "first party", "ok"))
        return self._away(rows, address=0.3, device=0.07, ip_country=0.05, shipping_country=0.04)

    def _takeovers(self, people: pd.DataFrame) -> pd.DataFrame:
        rng = self._rng
        victims = people.iloc[rng.integers(len(people), size=self._attacks(45))]
        thieves = self._away(victims, address=1, device=0.9, ip_country=0.55, shipping_country=0.45)
        began = rng.uniform(thieves.joined.clip(lower=0), self._days)
        rows = _repeated(thieves.assign(day=began), rng.integers(1, 5, len(thieves)))
        return self._buy(rows, rows.day + rng.exponential(0.3, len(rows)), "takeover", RESOLD, 2)

    def _card_tests(self) -> pd.DataFrame:
        rng = self._rng
        accounts = self._join(rng.uniform(0, self._days, self._attacks(5)))
        charity = rng.choice(np.flatnonzero(np.isin(self.mcc, CHARITY)), len(accounts))
        tries = rng.integers(15, 55, len(accounts))
        rows = _repeated(accounts, tries)
        rows = self._buy(rows, rows.joined + rng.uniform(0.005, 0.025, len(rows)), "testing")
        return rows.assign(
            merchant=charity.repeat(tries),
            usd=rng.uniform(0.5, 4, len(rows)),
            card=self._new(len(rows)),
        )

    def _rings(self) -> pd.DataFrame:
        rng, rings = self._rng, self._attacks(2.5)
        ring = np.arange(rings).repeat(rng.integers(10, 24, rings))
        began = rng.uniform(-25, self._days - 5, rings)
        accounts = self._join(began[ring] + rng.uniform(0, 50, len(ring)))
        purchases = rng.integers(1, 4, len(accounts))
        rows = _repeated(accounts, purchases)
        devices = self._new(3 * rings).reshape(rings, 3)
        rows["device"] = devices[ring.repeat(purchases), rng.integers(3, size=len(rows))]
        return self._buy(rows, rows.joined + rng.gamma(2, 1.5, len(rows)), "ring", RESOLD, 1.5)

    def _new_bin(self) -> pd.DataFrame:
        rng, size = self._rng, max(self._customers // 20, 1)
        day = NEW_BIN_STARTS * self._days + rng.uniform(0, NEW_BIN_DAYS, size)
        accounts = self._join(day - rng.uniform(90, 700, size))
        return self._buy(accounts.assign(bin=NEW_BIN), day, "new bin", dearer=1.5)

    def _attacks(self, yearly_per_1000_customers: float) -> int:
        return max(round(yearly_per_1000_customers * self._customers / 1000 * self._days / 365), 1)

    def _new(self, size: int) -> np.ndarray:
        self._serial += size
        return np.arange(self._serial - size, self._serial)

    def _join(self, joined: np.ndarray) -> pd.DataFrame:
        rng, size = self._rng, len(joined)
        country = np.array(list(HOMES))[choose(rng, list(HOMES.values()), size)]
        people = {
            "customer": sum(map(len, self._people)) + np.arange(size),
            "joined": joined,
            "usual": rng.lognormal(3.6, 0.5, size),
            "bin": rng.choice(self._bins, size),
            **dict.fromkeys(("card", "device", "address"), self._new(size)),
            **dict.fromkeys(("country", "ip_country", "shipping_country"), country),
        }
        self._people.append(pd.DataFrame(people))
        return self._people[-1]

    def _buy(
        self,
        rows: pd.DataFrame,
        day: np.ndarray | pd.Series,
        kind: np.ndarray | str,
        categories: tuple[int, ...] = tuple(PURCHASES),
        dearer: float = 1,
    ) -> pd.DataFrame:
        shops = np.flatnonzero(np.isin(self.mcc, categories))
        merchant = shops[ranks(self._rng, len(shops), len(rows), flatness=8)]
        purchase = np.array([PURCHASES[code] for code in self.mcc])[merchant]
        usd = dearer * rows.usual * purchase * self._rng.lognormal(0, 0.65, len(rows))
        return rows.assign(day=day, kind=kind, merchant=merchant, usd=usd)

    def _away(self, rows: pd.DataFrame, **chances: float) -> pd.DataFrame:
        """Each of these columns differs from the customer's own with its chance."""
        rng, size, changed = self._rng, len(rows), {}
        for name, chance in chances.items():
            other = rng.choice(ELSEWHERE, size) if name.endswith("country") else self._new(size)
            changed[name] = np.where(rng.random(size) < chance, other, rows[name])
        return rows.assign(**changed)


def _repeated(rows: pd.DataFrame, times: np.ndarray) -> pd.DataFrame:
    return rows.iloc[np.arange(len(rows)).repeat(times)].reset_index(drop=True)
