"""Settings for where rows come from."""

from typing import Any

from pydantic import model_validator

from gpufraud.config.fields import Names, Section


class SideFile(Section):
    """What is not given is found from the values."""

    file: str
    key: Names | None = None  # the transactions' column to join by, or several
    own_key: Names | None = None  # this file's name for it
    valid_from: str | None = None  # the date from which a row holds; '' for none

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str) else given


class Simulation(Section):
    days: int = 183
    customers: int = 5000
    terminals: int = 10000
    seed: int = 0
