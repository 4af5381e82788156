"""The Optuna search. One driver asks and tells in a fixed order, so a seed fixes the result."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpufraud.config import Search
from gpufraud.progress import Progress
from gpufraud.training.search.study import Study
from gpufraud.training.search.trials import Trial
from gpufraud.training.search.workers import Pending, Workers

# Name: lowest, highest, and whether the scale is logarithmic. The learning rate is not searched:
# a lower one is nearly always better, so the final fits lower it as far as time allows.
SPACE: dict[str, tuple[Any, Any, bool]] = {
    "max_depth": (3, 12, False),
    "min_child_weight": (0.1, 10.0, True),
    "subsample": (0.5, 1.0, False),
    "colsample_bytree": (0.15, 0.9, False),
    "colsample_bynode": (0.15, 1.0, False),
    "reg_lambda": (0.3, 200.0, True),
    "scale_pos_weight": (0.5, 2.0, True),
}
PATIENCE = 10  # trials without a gain
SMALLEST_GAIN = 0.002
HARD_SHRINKAGE = 10


def first_settings(usual: dict[str, Any]) -> list[dict[str, Any]]:
    """The usual settings for data of this size, then deeper and shallower trees."""
    return [usual, *(usual | {"max_depth": usual["max_depth"] + step} for step in (2, -2))]


def best_trial(trials: Sequence[Trial]) -> Trial | None:
    """The last trial that clearly beat the best before it; with none complete, the furthest."""
    best = None
    for trial in trials:
        if trial.scores and (best is None or _beats(trial, best)):
            best = trial
    return best


def _beats(trial: Trial, best: Trial) -> bool:
    """The highest of many noisy scores is mostly luck, so a lead must hold across the folds."""
    if trial.state != "complete" or best.state != "complete":
        return (trial.state == "complete", len(trial.scores)) > (
            best.state == "complete",
            len(best.scores),
        )
    leads = np.subtract(trial.scores, best.scores)
    error = leads.std(ddof=1) / np.sqrt(len(leads)) if len(leads) > 1 else 0
    return bool(leads.mean() > max(SMALLEST_GAIN, 2 * error))


def has_stalled(trials: Sequence[Trial], at_once: int = 1) -> bool:
    best = best_trial(trials)
    since = next((n for n, trial in enumerate(reversed(trials)) if trial is best), 0)
    return since >= PATIENCE * at_once


def run_search(
    workers: Workers,
    search: Search,
    usual: dict[str, Any],
    study: Study,
    deadline: Callable[[Trial | None], float],
    progress: Progress,
) -> list[Trial]:
    """`deadline` says when the search must end, if the given trial is the one to be fitted.

    It ends sooner once trials gain nothing, unless their number was asked for.
    """
    trials = study.trials()[: search.trials]
    if trials:
        progress.note(f"Resuming this data's study, which has {len(trials)} trials.")
    sampler, numbers = _Sampler(search, usual, trials), itertools.count(len(trials))
    # Beyond the workers' count, so that one slow trial does not leave the others idle.
    most_running = 2 * workers.count - 1
    running: deque[tuple[Any, Pending]] = deque()
    while True:
        ends = deadline(best_trial(trials))
        while len(running) < most_running and time.monotonic() < ends:
            if search.trials and len(trials) + len(running) >= search.trials:
                break
            if not search.trials and has_stalled(trials, workers.count):
                break
            asked, settings = sampler.ask(next(numbers))
            running.append((asked, workers.submit(settings, _bars(trials), ends)))
        if not running:
            return trials
        asked, pending = running.popleft()
        trial = pending.result()
        sampler.tell(asked, trial)
        if trial.state in ("complete", "pruned"):
            study.add(trial)
        elif best_trial(trials) or not trial.scores:
            continue
        trials.append(trial)
        progress.trial(len(trials), (best_trial(trials) or trial).score())


def _bars(trials: Sequence[Trial]) -> list[float]:
    """A trial goes on while it is level with the median of the complete ones.

    Optuna's MedianPruner would need the study during the trial. These numbers go with it to a Dask
    worker, and are fixed when it starts, so the order in which trials finish changes nothing.
    """
    complete = [trial for trial in trials if trial.state == "complete"]
    if len(complete) < 2:
        return []
    folds = range(1, len(complete[0].scores) + 1)
    return [float(np.median([trial.score(done) for trial in complete])) for done in folds]


def _shrinkages(usual: float) -> tuple[Any, Any, bool]:
    """Where frauds are many, the folds would choose almost none, and so memorise stolen cards."""
    lowest, highest, log = SPACE["reg_lambda"]
    return usual / 3 if usual >= HARD_SHRINKAGE else lowest, highest, log


class _Sampler:
    """Known good settings first, then Optuna, which is only loaded if the search gets that far."""

    def __init__(self, search: Search, usual: dict[str, Any], trials: Sequence[Trial]) -> None:
        self._first = first_settings(usual)
        # A resumed study with the first seed would suggest its first trials again.
        self._seed = (search.seed + 7919 * len(trials)) % 2**32
        space = SPACE | {"reg_lambda": _shrinkages(usual["reg_lambda"])}
        self._space = {name: ends for name, ends in space.items() if name not in search.xgboost}
        self._untold = list(trials)
        self._study: Any = None

    def ask(self, number: int) -> tuple[Any, dict[str, Any]]:
        if number < len(self._first):
            return None, self._first[number]
        import optuna
        from optuna.distributions import FloatDistribution, IntDistribution

        if self._study is None:
            optuna.logging.set_verbosity(optuna.logging.ERROR)
            sampler = optuna.samplers.TPESampler(seed=self._seed, n_startup_trials=6)
            self._study = optuna.create_study(direction="maximize", sampler=sampler)
        space = {
            name: (IntDistribution if isinstance(low, int) else FloatDistribution)(
                low, high, log=log
            )
            for name, (low, high, log) in self._space.items()
        }
        while self._untold:
            trial = self._untold.pop(0)
            self._study.enqueue_trial({name: trial.settings[name] for name in space})
            self.tell(self._study.ask(space), trial)
        asked = self._study.ask(space)
        return asked, self._first[0] | asked.params

    def tell(self, asked: Any, trial: Trial) -> None:
        if asked is None or self._study is None:
            self._untold.append(trial)
            return
        from optuna.trial import TrialState

        for done in range(1, len(trial.scores) + 1):
            asked.report(trial.score(done), done)
        if trial.state == "complete":
            self._study.tell(asked, trial.score())
        else:
            self._study.tell(
                asked, state=TrialState.PRUNED if trial.state == "pruned" else TrialState.FAIL
            )
