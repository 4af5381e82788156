"""Payments in the full shape of the four IEEE-CIS files, with fraud on recurring cards."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpufraud.data.simulate import ieee_shapes as shapes
from gpufraud.data.simulate.arguments import check_arguments
from gpufraud.data.simulate.arrays import number_array, text_array
from gpufraud.data.simulate.cardholders import (
    DAY_SECONDS,
    REGIONS,
    Cardholders,
    Payments,
    draw_cardholders,
    draw_payments,
    is_foreign,
)
from gpufraud.data.simulate.draws import Noise, choose, counts, ranks, sums
from gpufraud.data.simulate.ieee_identity import identity_columns

FIRST_ID = 2_987_000
# How many deviations more suspicious a fraud looks. This caps what raw columns can reveal.
FRAUD_SHIFT = 1.0
RETAIL, CROSS_BORDER = shapes.PRODUCTS.index("W"), shapes.PRODUCTS.index("C")

Columns = dict[str, pa.Array]


@dataclass(frozen=True)
class Scene:
    """What every family of columns is drawn from. Arrays hold one entry per payment."""

    rng: np.random.Generator
    noise: Noise
    holders: Cardholders
    payments: Payments
    product: np.ndarray
    suspicion: np.ndarray  # standard normal on honest payments, higher on fraud

    @property
    def rows(self) -> int:
        return len(self.product)

    @property
    def customers(self) -> int:
        return len(self.holders.issuer)

    def present(self, scope: str, filled: float) -> np.ndarray:
        """Mark a `filled` share of the payments in `scope`."""
        in_scope = {
            "all": True,
            "retail": self.product == RETAIL,
            "online": self.product != RETAIL,
            "digital": self.product > CROSS_BORDER,
        }[scope]
        return in_scope & (self.rng.random(self.rows, np.float32) < filled)


def simulate_ieee_cis(
    days: int = 182, customers: int = 200_000, seed: int = 0
) -> dict[str, pa.Table]:
    """Simulate the four Kaggle files, keyed by file name.

    Training covers `days` days, and the unlabelled test period as many again after a 30-day gap.
    `customers` counts the cardholders of the whole span; over 182 days there are about three
    training rows for each. `card1 + addr1 + (day - D1)` identifies a cardholder, and once one is
    compromised all its later payments are fraud.
    """
    check_arguments(days, seed, customers=customers)
    scene = _set_scene(np.random.default_rng(seed), days, customers)
    payments = scene.payments
    ids = np.arange(FIRST_ID, FIRST_ID + scene.rows, dtype=np.int32)
    transactions = pa.table(
        {
            "TransactionID": number_array(ids),
            "isFraud": number_array(payments.fraud.astype(np.int8)),
            "TransactionDT": number_array(payments.time.astype(np.int32)),
            "TransactionAmt": number_array(_amounts(scene)),
            "ProductCD": text_array(scene.product, shapes.PRODUCTS),
            **_card_columns(scene),
            **_contact_columns(scene),
            **_family("C", _count_columns(scene)),
            **_family("D", _day_columns(scene)),
            **_family("M", _match_columns(scene)),
            **_family("V", _vesta_columns(scene, days)),
        }
    )
    known = np.flatnonzero(scene.present("online", 0.95))
    details = identity_columns(
        scene.rng, payments.holder[known], payments.day[known], scene.suspicion[known]
    )
    identity = pa.table({"TransactionID": number_array(ids[known]), **details})
    train_identities = int(np.searchsorted(known, payments.train_rows))
    test_names = [name.replace("id_", "id-") for name in identity.column_names]
    return {
        "train_transaction.csv": transactions.slice(0, payments.train_rows),
        "train_identity.csv": identity.slice(0, train_identities),
        "test_transaction.csv": transactions.slice(payments.train_rows).drop_columns("isFraud"),
        "test_identity.csv": identity.slice(train_identities).rename_columns(test_names),
    }


def _set_scene(rng: np.random.Generator, days: int, customers: int) -> Scene:
    holders = draw_cardholders(rng, customers, days)
    payments = draw_payments(rng, holders, days)
    rows = len(payments.holder)
    noise = Noise(rng, rows)
    # Part of the look is the cardholder's own, so averaging a card's rows does not reveal fraud.
    habit = rng.standard_normal(customers, np.float32)[payments.holder]
    suspicion = noise.blend(habit, 0.4) + np.float32(FRAUD_SHIFT) * payments.fraud

    product = choose(rng, (84, 0.5, 7.2, 6.5, 1.8), rows)
    resold = np.flatnonzero(payments.fraud & (rng.random(rows) < 0.08))
    product[resold] = rng.integers(CROSS_BORDER, len(shapes.PRODUCTS), len(resold))
    product[holders.abroad[payments.holder]] = CROSS_BORDER
    return Scene(rng, noise, holders, payments, product.astype(np.int8), suspicion)


def _family(prefix: str, columns: dict[int, pa.Array]) -> Columns:
    return {f"{prefix}{number}": columns[number] for number in sorted(columns)}


def _amounts(scene: Scene) -> np.ndarray:
    median = np.array([79.0, 31.0, 125.0, 50.0, 30.0])[scene.product]
    taste = scene.rng.normal(0, 0.55, scene.customers)[scene.payments.holder]
    amount = median * np.exp(taste + 0.75 * scene.noise.blend(scene.suspicion, 0.3))
    # Shop prices end in .00 or .95, gifts are round, and converted currency has three decimals.
    price = np.ceil(amount) - 0.05 * (scene.rng.random(scene.rows) < 0.45)
    home = np.where(scene.product == RETAIL, price, np.ceil(amount / 5) * 5)
    return np.where(scene.product == CROSS_BORDER, amount, home).round(3)


def _card_columns(scene: Scene) -> Columns:
    rng, issuer = scene.rng, scene.holders.issuer[scene.payments.holder]
    issuers = int(scene.holders.issuer.max()) + 1
    every_issuer = np.arange(issuers)

    def code(values: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
        by_row = None if present is None else present[issuer]
        return number_array(values.astype(np.int16)[issuer], by_row)

    bank = 100 + rng.permutation(501)[ranks(rng, 501, issuers)]
    country = np.where(rng.random(issuers) < 0.9, 185, rng.integers(100, 232, issuers))
    category = np.where(rng.random(issuers) < 0.5, 226, 224 - ranks(rng, 125, issuers, 0.5))
    return {
        "card1": code(1_000 + rng.permutation(17_397)[:issuers]),
        "card2": code(bank, every_issuer % 80 != 30),
        "card3": code(np.where(is_foreign(every_issuer), country, 150)),
        "card4": text_array(choose(rng, (66, 31, 1.7, 1.3), issuers)[issuer], shapes.NETWORKS),
        "card5": code(category, every_issuer % 120 != 50),
        "card6": text_array(choose(rng, (70, 30, 0.02, 0.01), issuers)[issuer], shapes.CARD_TYPES),
    }


def _contact_columns(scene: Scene) -> Columns:
    rng, holder, customers = scene.rng, scene.payments.holder, scene.customers
    has_address = ~scene.holders.abroad[holder]
    postcode = (100 + rng.permutation(441)[:REGIONS]).astype(np.int16)[scene.holders.region]
    country = np.where(rng.random(customers) < 0.99, 87, rng.integers(10, 103, customers))
    distance = np.minimum(rng.lognormal(2.3, 2.0, customers), 5_000).astype(np.int16)[holder]
    far = np.minimum(np.exp(4 + 1.5 * scene.noise()), 5_000).astype(np.int16)

    domains = shapes.EMAIL_DOMAINS
    popularity = np.arange(1, len(domains) + 1) ** -1.5
    payer = choose(rng, popularity, customers)[holder]
    has_email = (rng.random(customers) < 0.85)[holder]
    other = choose(rng, popularity, customers)[holder]
    recipient = np.where(scene.present("all", 0.75), payer, other)
    return {
        "addr1": number_array(postcode[holder], has_address),
        "addr2": number_array(country.astype(np.int16)[holder], has_address),
        "dist1": number_array(distance, scene.present("retail", 0.52)),
        "dist2": number_array(far, scene.present("online", 0.28)),
        "P_emaildomain": text_array(payer, domains, has_email),
        "R_emaildomain": text_array(recipient, domains, scene.present("online", 0.91)),
    }


def _count_columns(scene: Scene) -> dict[int, pa.Array]:
    columns = {}
    for numbers, active_share, growth, floor, signal in shapes.C_GROUPS:
        group = scene.noise.blend(scene.suspicion, signal)
        for number in numbers:
            score = scene.noise.blend(group, 0.998)
            columns[number] = number_array(counts(score, active_share, growth, floor))
    return columns


def _day_columns(scene: Scene) -> dict[int, pa.Array]:
    rng, holder, day = scene.rng, scene.payments.holder, scene.payments.day
    card_age = (day - scene.holders.first_day[holder]).astype(np.int16)
    by_holder = np.sort(holder << 32 | np.arange(scene.rows)) & 0xFFFF_FFFF
    returned = np.diff(holder[by_holder]) == 0
    # A card's first row in the files has no earlier one to count from; -1 marks it.
    idle_days = np.full(scene.rows, -1, np.int16)
    idle_days[by_holder[1:][returned]] = np.diff(day[by_holder])[returned]

    timed = scene.present("online", 0.6)
    day_part = (scene.payments.time % DAY_SECONDS // 3600 / 24).astype(np.float32)
    columns = {
        1: number_array(card_age),
        2: number_array(card_age, (card_age > 0) & scene.present("all", 0.57)),
        3: number_array(idle_days, (idle_days >= 0) & scene.present("all", 0.54)),
        5: number_array(idle_days, (idle_days >= 0) & scene.present("all", 0.58)),
        7: number_array(idle_days, (idle_days >= 0) & scene.present("online", 0.45)),
        8: number_array(card_age + day_part, timed),
        9: number_array(day_part, timed),
    }
    for number, (scope, filled) in shapes.D_SINCE_DATE.items():
        earlier = np.maximum(rng.integers(-600, 400, scene.customers, np.int16), 0)
        columns[number] = number_array(card_age + earlier[holder], scene.present(scope, filled))
    return columns


def _match_columns(scene: Scene) -> dict[int, pa.Array]:
    rng, holder = scene.rng, scene.payments.holder
    grade = choose(rng, (61, 18, 21), scene.customers)[holder]
    columns = {4: text_array(grade, ("M0", "M1", "M2"), scene.present("all", 0.58))}
    present = {filled: scene.present("retail", filled) for filled, _ in shapes.M_FLAGS.values()}
    for number, (filled, true_share) in shapes.M_FLAGS.items():
        matches = (rng.random(scene.customers) < true_share)[holder]
        columns[number] = text_array(matches, ("F", "T"), present[filled])
    return columns


def _vesta_columns(scene: Scene, days: int) -> dict[int, pa.Array]:
    rng, noise = scene.rng, scene.noise
    # From -1 on the first day to 1 at the end of training, and level after that.
    season = (2 * np.minimum(scene.payments.day / days, 1) - 1).astype(np.float32)
    columns = {}
    for block in shapes.V_BLOCKS:
        present = scene.present(block.scope, block.filled)
        shared = noise.blend(scene.suspicion, block.signal)
        for start in range(0, len(block.numbers), 3):
            # Neighbours are near copies, like one count taken over three windows of time.
            trio = noise.blend(shared, 0.9)
            active_share, growth = rng.uniform(0.08, 0.4), rng.uniform(0.3, 0.7)
            for number in block.numbers[start : start + 3]:
                score = noise.blend(trio, 0.998)
                floor = int(number in shapes.V_FROM_ONE)
                if number in shapes.V_MONEY:
                    values = sums(score, active_share, scale=rng.uniform(80, 400))
                elif number in shapes.V_NEARLY_CONSTANT:
                    values = counts(score, 0.002, 0.3, floor)
                elif number in shapes.V_DRIFTING:
                    values = counts(0.7 * score + 1.2 * season, 0.5, 0.5)
                elif number == shapes.V_REVERSING:
                    values = counts(score - season * scene.payments.fraud, 0.4, 0.4)
                else:
                    values = counts(score, active_share, growth, floor)
                columns[number] = number_array(values, present)
    return columns
