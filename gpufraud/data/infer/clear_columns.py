"""The few columns that the live state keeps in clear, so that `monitor` can name a BIN, a country
or a merchant. None may name a person or a card, so a column in doubt is left out."""

import re

import numpy as np

from gpufraud.config import Config
from gpufraud.data.infer.names import mentions
from gpufraud.data.table import Table

MOST_COLUMNS = 8
FEW_VALUES = 100  # a column with more must say by its name what they are
# An e-mail address, an IP address, or as many digits as a phone or card has.
PERSONAL_VALUE = re.compile(r"@|\d+\.\d+\.\d+\.|[\da-f]*:[\da-f]*:|^\+?(\d[ ()-]*){10,}$", re.I)

_SAMPLE_ROWS, _PEOPLE_A_VALUE, _FEWEST_PEOPLE = 50_000, 5, 20
_PERSONAL = (
    r"card|cc|pan|iban|account|acct|customer|cust|client|user|uid|\w*holder|buyer|payer|payee"
    r"|sender|recipient|receiver|initiator|wallet|e ?mail|ip|device|fingerprint|session|cookie"
    r"|token|phone|msisdn|ssn|passport|addr\w*|street|zip\w*|post ?code|postal|lat\w*|lon\w*"
    r"|job|karte\w*|konto\w*|kunde\w*"
)
# What many people share, the most telling first.
_ISSUER = r"bin|iin|issuer"
_MERCHANT = r"merchant|store|shop|terminal"
_KIND = r"country|mcc|category|currency|channel|brand|scheme|type|(e ?mail ?)?domain"


def clear_columns(table: Table, config: Config) -> list[str]:
    """Those that the config lists, or else the ones whose values many people share."""
    if config.clear_columns is not None:
        return list(config.clear_columns)
    schema = table.schema
    barred = {*schema.left_out, *schema.dates, schema.given_amount}
    rows = np.arange(0, len(table), len(table) // _SAMPLE_ROWS + 1)
    entities = {parts[0] for parts in config.entities.values() if len(parts) == 1}
    personal = [
        name
        for name in schema.columns
        if _is_personal(name) or (name in entities and not _is_shared(name))
    ]
    people = [_codes(table.on_host(name, rows)) for name in personal if name in table.levels]
    chosen = {}
    for name in (name for name in schema.columns if name not in {*barred, *personal}):
        # A look at a few rows settles most numbers.
        if name not in table.levels and not _are_codes(name, table.on_host(name, rows[::50])):
            continue
        codes = _codes(values := table.on_host(name, rows))
        count = int(codes.max()) + 1
        most = len(rows) // _PEOPLE_A_VALUE if _is_shared(name) else FEW_VALUES
        levels = table.levels[name][:1000] if name in table.levels else np.unique(values)[:1000]
        if (
            1 < count <= most
            and not any(PERSONAL_VALUE.search(str(own).removesuffix(".0")) for own in levels)
            and all(_people_a_value(codes, person) >= _PEOPLE_A_VALUE for person in people)
        ):
            chosen[name] = (*(mentions(name, own) for own in (_ISSUER, _MERCHANT, _KIND)), count)
    return sorted(chosen, key=chosen.__getitem__, reverse=True)[:MOST_COLUMNS]


def _is_personal(name: str) -> bool:
    return mentions(name, _PERSONAL) and not mentions(name, f"{_ISSUER}|{_KIND}")


def _is_shared(name: str) -> bool:
    return mentions(name, f"{_ISSUER}|{_MERCHANT}|{_KIND}")


def _are_codes(name: str, numbers: np.ndarray) -> bool:
    """Whole numbers that the name calls codes, or that all have one length, as BINs do."""
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers) or (numbers % 1).any() or numbers.min() < 0:
        return False
    if mentions(name, "count|cnt|amount|age|days|score|risk"):
        return False
    lengths = {len(f"{end:.0f}") for end in (numbers.min(), numbers.max())}
    return _is_shared(name) or (len(lengths) == 1 and min(lengths) >= 4)


def _codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _people_a_value(codes: np.ndarray, person: np.ndarray) -> float:
    """How many people share the value of a typical row. A key with few values tells nothing."""
    size = int(person.max()) + 1
    if size < _FEWEST_PEOPLE:
        return np.inf
    pairs = np.unique(codes * size + person)
    return float(np.median(np.bincount(pairs // size)[codes]))
