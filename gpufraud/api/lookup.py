"""`explain` and `history`: looking up one payment, or one entity."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpufraud.errors import InputError
from gpufraud.registry import Registry
from gpufraud.serving.lookup.explain import explain as explain_payment
from gpufraud.serving.lookup.history import history as entity_history
from gpufraud.serving.lookup.results import EntityHistory, Explanation
from gpufraud.serving.lookup.source import Snapshot
from gpufraud.serving.versions import load


def explain(model: str, id: int | str, state: str | None = None) -> Explanation:
    """What was known when a payment was decided, and its label since.

    A review's or a decline's reasons and features are those stored then. For any other payment,
    the features are rebuilt from history, and `note` says so.

    >>> found = gpufraud.explain("payments", payments["TRANSACTION_ID"].iloc[-1])
    >>> found.source, found.decision, found.stored
    ('training', None, False)
    """
    return explain_payment(_snapshot(model, state), _plain(id))


def history(
    model: str,
    entity: str | Sequence[str] | Mapping[str, Any],
    limit: int | None = None,
    state: str | None = None,
) -> EntityHistory:
    """An entity's payments, latest first, and the entities linked to it.

    `entity` is `"COLUMN=VALUE"`, several of those, or values by column. A pseudonym from an
    earlier look-up stands for its value.

    >>> card = gpufraud.history("payments", "CUSTOMER_ID=7")
    >>> card.payments == int((payments["CUSTOMER_ID"] == 7).sum())
    True
    >>> terminal = card.transactions[0].entities["TERMINAL_ID"]
    >>> gpufraud.history("payments", {"TERMINAL_ID": terminal}).linked[0].column
    'CUSTOMER_ID'
    """
    if isinstance(entity, str):
        entity = [entity]
    if not isinstance(entity, Mapping):
        entity = dict(map(_column_and_value, entity))
    values = {name: _plain(value) for name, value in entity.items()}
    return entity_history(_snapshot(model, state), values, limit)


def _snapshot(model: str, state: str | None) -> Snapshot:
    return Snapshot(load(Registry().standing_for(model)), state)


def _column_and_value(text: str) -> tuple[str, str]:
    column, has_value, value = text.partition("=")
    if not has_value:
        raise InputError("write what to look up as COLUMN=VALUE")
    return column, value


def _plain(value: Any) -> Any:
    """A frame's cell may be a NumPy scalar."""
    return value.item() if hasattr(value, "item") else value
