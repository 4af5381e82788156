"""The types that settings share, and the base of every section."""

import difflib
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from gpufraud.durations import parse_duration


def in_home(file: str | Path) -> Path:
    """With `~/` spelt out. A name that only begins with a tilde is left alone."""
    return Path(file).expanduser() if Path(file).parts[:1] == ("~",) else Path(file)


def is_frame_name(file: str) -> bool:
    """A config knows a data frame by a name such as `<labels>`."""
    return file.startswith("<") and file.endswith(">")


def as_list(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else [value]


def _checked_duration(text: str) -> str:
    parse_duration(text)
    return text


def checked_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding, such as cp1252 or utf-16") from None
    return name


def seconds_if_bare(value: Any) -> Any:
    return f"{value}s" if str(value).replace(".", "", 1).isdigit() else value


def _value_as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


Names = Annotated[list[str], BeforeValidator(as_list)]
Text = Annotated[str, BeforeValidator(_value_as_text, json_schema_input_type=str | float | bool)]
Texts = Annotated[list[Text], BeforeValidator(as_list)]
Duration = Annotated[str, AfterValidator(_checked_duration)]
Window = Annotated[str, AfterValidator(lambda w: w if w == "all" else _checked_duration(w))]
Share = Annotated[float, Field(gt=0, le=1)]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _suggest_key(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                close[:0] = [
                    f"{name}.{key}"
                    for name, field in cls.model_fields.items()
                    if key in getattr(field.annotation, "model_fields", ())
                ]
                hint = f"did you mean {close[0]!r}?" if close else "see docs/configuration.md"
                raise ValueError(f"unknown setting {key!r}; {hint}")
        return given
