"""The base of typed results and of the model card."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self, dataclass_transform


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record(dict[str, Any]):
    """A frozen dataclass that is also the dictionary of its fields.

    Editors and mypy see `run.holdout.roc_auc`, while `run.holdout["roc_auc"]`, `json.dumps` and
    `pandas.DataFrame` work too. A field named `from_` has the key `from`.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, eq=False)(cls)

    def __post_init__(self) -> None:
        self.update((name.removesuffix("_"), value) for name, value in vars(self).items())

    @classmethod
    def parse(cls, document: Any) -> Self:
        """From stored JSON. Unknown keys are ignored, and absent ones take their defaults."""
        return _adapter(cls).validate_python(document)


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter  # commands that read no card do without it

    return TypeAdapter(kind)
