"""Amounts have a currency. With several, they are converted by the user's rates, or never added.

Conversion is a derived column, so batch scoring and the service do it with the same code.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.currency_names import CODES, CURRENCY, MARK, SoleCurrency
from gpufraud.data.infer.names import no_such_column, words
from gpufraud.data.io.raw import Raw, loose
from gpufraud.data.schema import Currencies, Schema
from gpufraud.data.table import AnyTable, Table
from gpufraud.errors import InputError

_NAMED = re.compile(r"\b(currency|curr|ccy|wahrung|waehrung|devise|moneda|moeda|valuta|waluta)\b")
_PLAIN = re.compile(r"((transaction|trans|txn|tx|payment|order|charge) )?\w+( (code|iso))?")
MOST_CURRENCIES = 200


def with_currency(table: AnyTable, config: Config) -> AnyTable:
    """The table with a schema whose `amount` is in one currency, or is None if it cannot be."""
    signed, rates = table.schema.sole_currency, config.rates
    schema = replace(table.schema, sole_currency=None)
    if not (amount := schema.amount):
        if rates:
            raise InputError("rates convert the amount, and there is none; name it with --amount")
        return table
    column = _currency_column(table, config)
    found = _currencies(table, column) if column else []
    if not rates and len(found) > 1:
        schema = replace(schema, amount=None, currencies=Currencies(amount, column))
        return replace(table, schema=schema, remarks=(*table.remarks, _advice(column, found)))
    sign = "-" * _is_spending_negative(table, amount)
    if sign:
        remark = f"Most values of {amount} are negative, so those are taken as the money spent."
        table = replace(table, remarks=(*table.remarks, remark))
    if not rates:
        name = found[0] if found else _currency_in(amount)
        sole = (
            SoleCurrency(name, amount, column, signed.sign if signed else None) if name else signed
        )
        table = replace(table, schema=replace(schema, currency=name, sole_currency=sole))
        return _converted(table, f"{amount}_spent", column, f"-col({amount!r})") if sign else table
    if isinstance(rates, str):
        rate, name = f"col({_column_of_rates(table, config, rates)!r})", None
    else:
        rate, name = _by_table(rates, column, found)
    remark = f"Amounts are converted{f' to {name}' if name else ''} by the given rates."
    table = replace(table, schema=replace(schema, currency=name), remarks=(*table.remarks, remark))
    converted = f"{amount}_in_{name.lower()}" if name else f"{amount}_converted"
    return _converted(table, converted, column, f"{sign}col({amount!r}) * {rate}")


def _converted(table: AnyTable, name: str, column: str | None, expression: str) -> AnyTable:
    """With this derived column as the amount. `column` has each row's currency."""
    schema = table.schema
    while name in schema.columns:
        name += "_"
    currencies = Currencies(str(schema.amount), column, expression)
    return replace(table, schema=replace(schema, amount=name, currencies=currencies))


def _is_spending_negative(table: Table, amount: str) -> bool:
    """A statement shows payments as negative. Taken for refunds, they would lose no money."""
    values = table.on_host(amount) if amount in table.schema.columns else np.zeros(0)
    return bool((values < 0).sum() > 3 * (values > 0).sum())


def currency_of_signs(raw: Raw, config: Config) -> SoleCurrency | None:
    """Reading drops the sign of `¥1200`, so amounts that carry several must not pass as one."""
    amount = config.amount or ""
    if config.rates or not raw.find(amount) or columns.is_numeric(raw.column(amount)):
        return None
    texts = " ".join(columns.first_texts(raw.column(amount), len(raw.table)))
    if len(signs := sorted(set(MARK.findall(texts)))) > 1:
        raise InputError(
            f"{raw.origin}: the amounts in {amount!r} are in {', '.join(signs[:6])}, which cannot "
            "be added; give the currency a column of its own, and each one's worth in `rates`"
        )
    return SoleCurrency(signs[0], amount, sign=signs[0]) if signs else None


def check_sole_currency(raw: Raw, schema: Schema) -> None:
    """Refuse the first row of a scored file that is in another currency than training's."""
    if not (sole := schema.sole_currency):
        return
    for name, check in sole.checks.items():
        if raw.find(name) and (name == sole.column or not columns.is_numeric(raw.column(name))):
            columns.parse_each(raw, name, check, object)


def rates_advice(sample: Raw, config: Config) -> str | None:
    """From a look at some rows, for a run that stops with other questions before it gets here."""
    names = [name for name in sample.names if _NAMED.search(words(name))]
    if config.rates or config.currency == "" or len(names) != 1:
        return None
    found = list(dict.fromkeys(map(str.upper, columns.first_texts(sample.table[names[0]], 50))))
    are_several = len(found) > 1 and all(map(CURRENCY.fullmatch, found))
    is_converted = _currency_in(config.amount or "")
    return _advice(names[0], found) if are_several and not is_converted else None


def _currency_column(table: Table, config: Config) -> str | None:
    """The column whose values are currencies. Its name only decides between several."""
    names, amount = list(table.schema.columns), table.schema.amount or ""
    if config.currency is not None:
        own = [name for name in names if loose(name) == loose(config.currency)]
        if config.currency and not own:
            raise no_such_column(config.currency, names, "currency")
        return own[0] if own else None
    if _currency_in(amount) and not config.rates:
        return None  # `amount_usd` is converted already
    found = [name for name in names if _holds_currencies(table, name)]
    amount_words = {word[:5] for word in words(amount).split()}
    akin = [n for n in found if amount_words.intersection(w[:5] for w in words(n).split())]
    plain = [name for name in found if _PLAIN.fullmatch(words(name))]
    found = akin or plain or found
    if len(found) > 1 and any(len(_currencies(table, name)) > 1 for name in found):
        raise InputError(
            f"the currency of {amount!r} could be in {' or '.join(map(repr, found))}; say which "
            "with --set currency=COLUMN, or currency='' if it is always the same"
        )
    return found[0] if found else None


def _holds_currencies(table: Table, name: str) -> bool:
    is_named = bool(_NAMED.search(words(name)))
    if len(table.levels.get(name, ())) > MOST_CURRENCIES or not (is_named or name in table.levels):
        return False
    values = _currencies(table, name)
    if 2 * sum(bool(CURRENCY.fullmatch(value)) for value in values) > len(values):
        return True
    # Numeric codes and unknown names are currencies only if the column's name says so.
    is_code = bool(re.search(rf"{_NAMED.pattern}( (code|iso|id|name))?$", words(name)))
    is_flag = set(values) <= {"0", "1", "Y", "N", "YES", "NO", "T", "F"}
    is_whole = not any("." in value for value in values)
    is_amount = name == table.schema.amount
    return is_code and is_whole and not (is_flag or is_amount) and len(values) <= MOST_CURRENCIES


def _currencies(table: Table, name: str) -> list[str]:
    """The column's values in capitals, the commonest first."""
    values, counts = np.unique(table.on_host(name), return_counts=True)
    values = values[np.argsort(-counts, kind="stable")]
    if name in table.levels:
        return [str(level).upper() for level in table.levels[name][values[values >= 0]]]
    return [f"{value:g}" for value in values[~np.isnan(values)][: MOST_CURRENCIES + 1]]


def _currency_in(name: str) -> str | None:
    return next((w for w in words(name).upper().split()[1:] if re.fullmatch(CODES, w)), None)


def _advice(column: str | None, found: list[str]) -> str:
    example = ", ".join([f"{found[0]}: 1", *(f"{name}: RATE" for name in found[1:8])])
    return (
        f"Amounts are in {len(found)} currencies (column {column}) and there are no rates, so "
        "spending is tracked in each currency apart and no figure counts money. Give the worth of "
        f"one unit of each with --set 'rates={{{example}}}', or a column with --set rates=COLUMN."
    )


def _column_of_rates(table: Table, config: Config, name: str) -> str:
    numeric = [n for n in table.schema.columns if n not in table.levels]
    known = [*numeric, *config.derived, *config.helpers]
    if own := [n for n in known if loose(n) == loose(name)]:
        return own[0]
    raise no_such_column(name, known, "rates")


def _by_table(
    given: Mapping[str, float], column: str | None, found: list[str]
) -> tuple[str, str | None]:
    """An expression for a row's rate, missing for an unknown currency, and the unit's name."""
    if not column:
        raise InputError("rates need each row's currency; name it with --set currency=COLUMN")
    rates = {name.strip().upper(): rate for name, rate in given.items()}
    if absent := [name for name in found if name not in rates]:
        raise InputError(
            f"rates: {column!r} also holds {', '.join(absent[:10])}; give the worth of one unit of "
            "each, and 1 for the currency that figures should be in"
        )
    own = f"lower(col({column!r}))"
    terms = " + ".join(f"({own} == {name.lower()!r}) * {rate!r}" for name, rate in rates.items())
    known = [name.lower() for name in rates]
    unit = next((name for name, rate in rates.items() if rate == 1), None)
    return f"({terms}) / ({own} in {known!r})", unit
