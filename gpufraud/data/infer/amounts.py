"""An amount that is no single column: one that is derived, or split into debit and credit."""

import re

import numpy as np

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.io.raw import Raw, loose
from gpufraud.data.values import parse_number

_OUT = r"debit|withdraw|paidout|moneyout|outflow|soll|addebit|d[eé]bit|cargo|^dr$|^out$"
_IN = r"credit|deposit|paidin|moneyin|inflow|haben|accredit|cr[eé]dit|abono|^cr$|^in$"
_SAMPLED_ROWS = 2000


def is_derived_amount(config: Config) -> bool:
    return config.amount in config.derived | config.helpers


def amount_columns(config: Config) -> set[str]:
    """The columns that the amount is made of, and perhaps other words of its expression."""
    sources = config.derived | config.helpers

    def behind(name: str, seen: frozenset[str]) -> set[str]:
        if name not in sources or name in seen:
            return {name}
        found = re.findall(r"""col\((['"])(.*?)\1\)|(\w+)""", sources[name])
        return {n for _, quoted, bare in found for n in behind(quoted or bare, seen | {name})}

    return behind(config.amount, frozenset()) if config.amount else set()


def with_derived_amount(raw: Raw, config: Config) -> Config:
    """The config with a derived column as its amount, where `amount` is `Debit,Credit` or an
    expression, or is not given and the file has such a pair of columns."""
    given = config.amount
    if given == "" or is_derived_amount(config) or (given and raw.find(given)):
        return config
    pair = [raw.find(n.strip()) or "" for n in given.split(",")] if given else _split_amount(raw)
    if len(pair) == 2 and all(pair):
        # Its size, whichever way the money went; the two columns stay and tell the direction.
        first, second = (f"abs(col({name!r}))" for name in pair)
        source = f"where({first} > 0, {first}, {second})"
    elif given and re.search(r"[*/+(]| - ", given) and not re.fullmatch(r"[\w ]+ \(\w+\)", given):
        source = given
    else:
        return config
    name = "derived_amount" if raw.find("amount") else "amount"
    return config.updated({"amount": name, "derived": {name: source, **config.derived}})


def _split_amount(raw: Raw) -> list[str]:
    """A column of money out and one of money in, of which each row fills one."""
    if raw.find("amount"):
        return []
    outs, ins = ([n for n in raw.names if re.search(way, loose(n))] for way in (_OUT, _IN))
    pairs = [[out, in_] for out in outs for in_ in ins if out != in_]
    sizes = {name: _sizes(raw, name) for pair in pairs for name in pair}
    pairs = [
        [out, in_]
        for out, in_ in pairs
        if ((sizes[out] > 0) != (sizes[in_] > 0)).mean() > 0.9
        and len(np.unique(sizes[out] + sizes[in_])) > 3  # not two flags
    ]
    return pairs[0] if len(pairs) == 1 else []


def _sizes(raw: Raw, name: str) -> np.ndarray:
    def size(value: object) -> float:
        for mark in ".,":
            try:
                return abs(parse_number(value, mark))
            except ValueError:
                continue
        return 0.0

    rows = np.arange(0, len(raw.table), len(raw.table) // _SAMPLED_ROWS + 1)
    codes, values = columns.distinct(raw.table[name].take(rows))
    return np.nan_to_num([*map(size, values.to_pylist()), 0.0])[codes]
