"""A self-contained HTML page, described as data. Only the template turns text into markup."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

ASSETS = Path(__file__).parent / "assets"


@dataclass(frozen=True)
class Chart:
    title: str
    config: dict[str, Any]  # Chart.js's
    note: str = ""
    height: int = 260


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    wide: bool = False
    prose: bool = False  # a name and a long text in each row


@dataclass(frozen=True)
class Heatmap:
    title: str
    names: Sequence[str]
    values: Sequence[Sequence[float]]  # from -1 to 1
    note: str = ""


@dataclass(frozen=True)
class Tiles:
    tiles: Sequence[tuple[str, str, str]]  # what, its value, and a remark


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Node:
    text: str
    remark: str = ""
    children: Sequence["Node"] = ()


@dataclass(frozen=True)
class Tree:
    title: str
    root: Node
    note: str = ""


@dataclass(frozen=True)
class ThresholdControl:
    steps: dict[str, Any]
    chart: Chart  # its second series is the marker that the control moves


Block = Chart | Grid | Heatmap | Tiles | Bullets | Tree | ThresholdControl


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block | None]  # None is a block that this data cannot have
    note: str = ""


def render(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_function"] = _as_json
    environment.globals["asset"] = lambda name: (ASSETS / name).read_text("utf-8")
    shown = [section for section in sections if any(section.blocks)]
    template = environment.get_template("page.html")
    return template.render(title=title, subtitle=subtitle, sections=shown)


def framed(page: str) -> str:
    """For a notebook, whose own styles and scripts must not meet the page's."""
    return (
        f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(page)}" '
        'style="width:100%;height:800px;border:0"></iframe>'
    )


def _as_json(value: Any, **_: Any) -> str:
    """Unlike the standard library, orjson writes NaN as null."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
