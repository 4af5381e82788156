"""`Model.score` on 50,000 simulated rows, with and without `explain`."""

from common import best_of, best_with_cpu, report, scratch

import gpufraud
from gpufraud.data.simulate import simulate_handbook

ROWS = 50_000


def main():
    payments = simulate_handbook(days=120, customers=1000, terminals=2000)
    earlier, later = payments[:-ROWS], payments[-ROWS:]
    with scratch():
        gpufraud.tune(earlier, name="reasons", label_delay="7d", trials=1)
        model = gpufraud.load("reasons")
        plain, plain_cpu, _ = best_with_cpu(5, lambda: model.score(later))
        first = best_of(1, lambda: model.score(later, explain=True))[0]
        explained, cpu, _ = best_with_cpu(5, lambda: model.score(later, explain=True))
    size = {"trees": len(model.bundle.trees), "features": len(model.bundle.featurizer.features)}
    report("score", rows=ROWS, **size, seconds=plain, cpu=plain_cpu)
    report("  with explain", seconds=explained, cpu=cpu, first=first, ratio=explained / plain)


if __name__ == "__main__":
    main()
