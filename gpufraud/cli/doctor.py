"""`gpufraud doctor`."""

import typer

import gpufraud
from gpufraud.cli.display import print_json, shown_progress
from gpufraud.cli.options import AsJson, Device

MOST_SHOWN = 10


def doctor(device: Device = None, as_json: AsJson = False) -> None:
    """Show versions and the device in use, and compare a GPU's results with the CPU's."""
    with shown_progress() as progress:
        diagnosis = gpufraud.doctor(device or "auto", progress)
    if as_json:
        print_json(diagnosis)
    else:
        for library, version in diagnosis.versions.items():
            print(f"{library:<10} {version or 'not installed'}")
        print(f"\nDevice: {diagnosis.device}.")
        if not diagnosis.differences:
            print("No GPU is in use, so there is nothing to compare with the CPU.")
        for name, differences in diagnosis.differences.items():
            _print_comparison(name, differences)
    if not diagnosis.healthy:
        raise typer.Exit(1)


def _print_comparison(name: str, differences: list[str]) -> None:
    print(f"{name.capitalize()}: GPU and CPU {'DIFFER' if differences else 'agree'}.")
    for difference in differences[:MOST_SHOWN]:
        print(f"  {difference}")
    if len(differences) > MOST_SHOWN:
        print(f"  and {len(differences) - MOST_SHOWN} more; --json lists them all")
