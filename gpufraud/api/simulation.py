"""`simulate`: write simulated transactions."""

from pathlib import Path

from gpufraud.data.io.files import check_output, write_table
from gpufraud.data.simulate import simulate_handbook, simulate_ieee_cis
from gpufraud.errors import InputError


def simulate(out: str | Path, like: str = "handbook", **sizes: int) -> dict[Path, int]:
    """Returns the rows in each file written. `sizes` are days, customers, terminals and seed.

    >>> list(gpufraud.simulate("week.csv", days=7, customers=50))
    [PosixPath('week.csv')]
    """
    out = Path(out)
    if like == "handbook":
        # A folder gets the file that the handbook preset looks for.
        path = out if out.suffix and not out.is_dir() else out / "transactions.parquet"
        check_output(path)
        tables = {path: simulate_handbook(**sizes)}
    elif like == "ieee-cis" and "terminals" not in sizes:
        tables = {out / name: table for name, table in simulate_ieee_cis(**sizes).items()}
    elif like == "processor" and "terminals" not in sizes:
        from gpufraud.data.simulate.processor import simulate_processor  # it alone needs pandas

        tables = {out / name: table for name, table in simulate_processor(**sizes).items()}
    else:
        raise InputError("--like is handbook, ieee-cis or processor; only handbook has --terminals")
    for path, table in tables.items():
        write_table(table, path)
    return {path: len(table) for path, table in tables.items()}
