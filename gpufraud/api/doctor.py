"""`doctor`: what is installed, which device is used, and whether it agrees with the CPU."""

from gpufraud.diagnostics.diagnosis import Diagnosis, diagnose
from gpufraud.progress import Progress


def doctor(device: str = "auto", progress: Progress | None = None) -> Diagnosis:
    """Report the libraries' versions and the device that a run would use.

    On a GPU it also repeats cuDF's self-check, and compares features, predictions and a short
    training with the CPU's.

    >>> diagnosis = gpufraud.doctor("cpu")
    >>> diagnosis.device, diagnosis.healthy
    ('cpu (pandas, NumPy): as asked', True)
    """
    return diagnose(device, progress or Progress())
