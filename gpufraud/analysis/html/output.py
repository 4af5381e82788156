"""Writing a page to the file that `--out` names, if it names one."""

from pathlib import Path

from gpufraud.data.io.files import written_whole
from gpufraud.errors import InputError


def check_page_name(out: str | Path | None) -> None:
    """Before the work, and so that a slip cannot overwrite a data file."""
    if out and Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the page's name must end in .html")


def write_page(page: str, out: str | Path | None) -> None:
    if out:
        with written_whole(Path(out)) as partial:
            partial.write_text(page, "utf-8")
