"""A payment processor's export: payments in four currencies, disputes and side tables.

The processor has a vendor's score, and blocks on it. Blocked and declined payments have no outcome.
Disputes come weeks later, and only those with the reason `fraudulent` are fraud. The kinds of
fraud are in `processor_traffic`.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from gpufraud.data.simulate.arguments import check_arguments
from gpufraud.data.simulate.processor_traffic import KINDS, Traffic

START = np.datetime64("2025-03-01", "s")
DOLLARS = {"USD": 1.0, "EUR": 1.1, "GBP": 1.25, "JPY": 0.007}  # for one unit of each currency
CURRENCIES = {"US": "USD", "DE": "EUR", "FR": "EUR", "GB": "GBP", "JP": "JPY"}
VENDOR_BLOCKS_AT = 75
SNAPSHOT_SHARE = 0.7  # of the days have passed when `snapshot.csv` is taken
MAIL_HOSTS = ("example.com", "example.org", "example.net", "mail.example", "post.example")
OTHER_REASONS = ("product_not_received", "duplicate", "subscription_canceled")


def simulate_processor(
    days: int = 306, customers: int = 7_000, seed: int = 0
) -> dict[str, pa.Table]:
    """The export's files by name, with about one payment a customer every three weeks.

    `snapshot.csv` is a trap: its count of each customer's disputes knows the future of most rows.
    `truth.csv` has what no processor knows: each payment's kind, and its amount in dollars.
    """
    check_arguments(days, seed, customers=customers)
    rng = np.random.default_rng(seed)
    traffic = Traffic(rng, days, customers)
    rows, people = traffic.payments(), traffic.people()
    payments = _payments(rng, rows)
    disputes = _disputes(rng, rows, payments)
    signups = pd.DataFrame(
        {"customer_id": _tokens("cus", people.index), "signup_date": _times(people.joined, "D")}
    )
    in_snapshot = disputes.index[disputes.created < _times(SNAPSHOT_SHARE * days, "D")]
    disputed = np.bincount(rows.customer[in_snapshot], minlength=len(people))
    shops = {"merchant_id": _merchants(np.arange(len(traffic.mcc))), "mcc": traffic.mcc}
    frames = {
        "payments.csv": payments,
        "disputes.csv": disputes,
        "customers.csv": signups,
        "merchants.csv": pd.DataFrame(shops),
        "snapshot.csv": signups.assign(lifetime_disputes=disputed),
        "truth.csv": payments[["payment_id"]].assign(kind=rows.kind, usd=rows.usd.round(2)),
    }
    return {
        name: pa.Table.from_pandas(frame, preserve_index=False) for name, frame in frames.items()
    }


def _payments(rng: np.random.Generator, rows: pd.DataFrame) -> pd.DataFrame:
    size, kinds = len(rows), KINDS.loc[rows.kind].reset_index(drop=True)
    currency = rows.country.map(CURRENCIES)
    amount = rows.usd / currency.map(DOLLARS)
    failed_check = rng.random(size) < kinds.fails_check
    suspicion = kinds.vendor_sees + 0.75 * failed_check + 0.6 * (rows.ip_country != rows.country)
    vendor_score = (100 / (1 + np.exp(2 - suspicion - rng.normal(size=size)))).round().astype(int)
    status = np.where(rng.random(size) < kinds.declined, "declined", "succeeded")
    host = np.array(MAIL_HOSTS)[_scrambled(rows.customer, "host") % len(MAIL_HOSTS)]
    return pd.DataFrame(
        {
            "payment_id": _tokens("pay", rows.index),
            "created_at": _times(rows.day),
            "merchant_id": _merchants(rows.merchant),
            "customer_id": _tokens("cus", rows.customer),
            "card_fingerprint": _tokens("fp", rows.card),
            "card_bin": rows.bin,
            "email": _tokens("user", rows.customer) + "@" + host,
            "ip_address": _addresses(rows.address),
            "device_id": _tokens("dev", rows.device),
            "billing_country": rows.country,
            "shipping_country": rows.shipping_country,
            "ip_country": rows.ip_country,
            "currency": currency,
            "cvc_check": np.where(failed_check, "fail", "pass"),
            "amount": np.where(currency == "JPY", np.ceil(amount), amount.round(2)),
            "vendor_score": vendor_score,
            "status": np.where(vendor_score >= VENDOR_BLOCKS_AT, "blocked", status),
        }
    )


def _disputes(rng: np.random.Generator, rows: pd.DataFrame, payments: pd.DataFrame) -> pd.DataFrame:
    """Indexed by the payment's row. Half come within 18 days, and four in five within 30."""
    chance = KINDS.disputed[rows.kind].to_numpy() * (payments.status == "succeeded")
    rows = rows[rng.random(len(rows)) < chance]
    wait = np.clip(18 * np.exp(0.6 * rng.normal(size=len(rows))), 1, 120)
    disputes = {
        "id": _tokens("dp", rows.index),
        "payment": payments.payment_id[rows.index],
        "created": _times(rows.day + wait),
        "reason": np.where(rows.kind == "ok", rng.choice(OTHER_REASONS, len(rows)), "fraudulent"),
    }
    return pd.DataFrame(disputes, index=rows.index).sort_values("created", kind="stable")


def _scrambled(numbers: pd.Series | pd.Index, salt: str) -> np.ndarray:
    """So that no name gives away the order in which things were made, with the fraudsters last."""
    salted = np.asarray(numbers, np.int64) ^ (int.from_bytes(salt.encode()) << 30)
    return pd.util.hash_array(salted)


def _tokens(prefix: str, numbers: pd.Series | pd.Index) -> np.ndarray:
    digits = _scrambled(numbers, prefix).tobytes().hex().encode()
    return np.strings.add(f"{prefix}_", np.frombuffer(digits, "S16").astype("U14"))


def _addresses(numbers: pd.Series) -> pd.Series:
    """Private addresses, which are nobody's."""
    parts = pd.DataFrame(_scrambled(numbers, "ip").view(np.uint8).reshape(-1, 8)[:, :3]).astype(str)
    return "10." + parts[0] + "." + parts[1] + "." + parts[2]


def _merchants(numbers: pd.Series | np.ndarray) -> np.ndarray:
    return np.strings.add("m_", (np.asarray(numbers) + 100).astype(str))


def _times(days: pd.Series | float, unit: str = "s") -> np.ndarray:
    moments = START + (np.asarray(days) * 86_400).astype("timedelta64[s]")
    return np.datetime_as_string(moments.astype(f"datetime64[{unit}]"), timezone="UTC")
