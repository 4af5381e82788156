"""The order in which the feature search spends its time, and what it reports."""

import math
import time
from dataclasses import replace

from gpufraud.config import Config
from gpufraud.features.feature import Feature
from gpufraud.model.findings import FeatureSearch
from gpufraud.progress import Progress
from gpufraud.training.budget import Budget
from gpufraud.training.discovery.candidates import RECENT_FRAUD, Families
from gpufraud.training.discovery.rounds import Rounds
from gpufraud.training.discovery.space import Space, finds_entities
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.selection.selector import MANY_FRAUDS, Selector

# Time for one or two averaged models, which gain more at first than a search does, and for four,
# which gain more than testing the declared groups does.
PROBES_BEFORE_SEARCH, PROBES_BEFORE_TESTS = 10, 40
SEARCH_SHARE = 0.5  # of the time beyond that
RATIOS_TOGETHER = 10
IDENTIFYING = "identifying numbers"


def search_features(
    feature_table: FeatureTable,
    space: Space | None,
    fitted: Families,
    config: Config,
    budget: Budget,
    progress: Progress,
) -> FeatureTable:
    """From the standard set to the features that do best on forward splits.

    `fitted` are the declared groups of fitted features. Steps come in the order of what they
    usually gain, since the budget may end after any of them.
    """
    selector = Selector(feature_table, config, budget.deadline)
    rounds = Rounds(selector, space, config) if space else None
    if not config.search.is_quick:
        selector.drop_unimportant()  # so that every later fit is quicker
    pruned = len(selector.feature_table.features)
    reserved = PROBES_BEFORE_SEARCH if space else PROBES_BEFORE_TESTS
    spare = budget.left() - reserved * selector.probe_seconds
    selector.deadline = time.monotonic() + SEARCH_SHARE * spare
    for part, features in (space.wider if space else {}).items():
        selector.add_if_it_helps(part, features, declared=False)
    if selector.has_plenty:  # then it can drop much, and every later fit is quicker
        _test_standard_set(selector, feature_table, space)
    if space and rounds:
        rounds.run(most=1)
        if (
            selector.splits.frauds >= MANY_FRAUDS
            and not config.search.is_quick
            and selector.has_time()
        ):
            room = config.discovery.max_ratios - rounds.ratios
            ratios = space.candidates.ratios(selector.probed.importance, min(room, RATIOS_TOGETHER))
            selector.add_if_it_helps("ratios", ratios, declared=False)
    for part, features in fitted.items():
        selector.add_if_it_helps(part, features, declared=True)
    if not selector.has_plenty:
        _test_standard_set(selector, feature_table, space)
    if rounds and not config.search.is_quick:
        rounds.run()
    has_grown = len(selector.feature_table.features) > pruned
    if config.search.is_quick or (has_grown and selector.has_time(0)):
        selector.drop_unimportant()

    found = FeatureSearch(
        rounds=rounds.done if rounds else 0,
        candidates=rounds.candidates if rounds else 0,
        screening_seconds=rounds.screening_seconds if rounds else 0.0,
        ended=rounds.ended if rounds else "the config declares the history",
        findings=selector.findings,
    )
    if space:
        _note(found, selector.feature_table, space, config, progress)
    speed = selector.seconds_per_cell() if budget.seconds < math.inf else 0.0
    return replace(
        selector.feature_table, seconds_per_cell=speed, hurried=selector.hurried, found=found
    )


def search_for_export(
    feature_table: FeatureTable, space: Space, config: Config, budget: Budget
) -> list[Feature]:
    """The features that the rounds add to the standard set."""
    selector = Selector(feature_table, config, time.monotonic() + budget.left())
    Rounds(selector, space, config).run(most=1 if config.search.is_quick else math.inf)
    return list(selector.feature_table.featurizer.features[len(feature_table.features) :])


def _test_standard_set(
    selector: Selector, feature_table: FeatureTable, space: Space | None
) -> None:
    """Each part of it, and the numbers with which trees could tell single cards apart."""
    if not space or not space.standard:
        return
    keys = [key[0] for key in space.entities.values() if key[0] in space.columns.values]
    names = {*keys, *(name for key in keys[:2] for name in space.columns.fixed_for(key))}
    features = feature_table.featurizer.features
    identifying = [f for f in features if f.kind == "row" and f.name in names]
    memorising = {RECENT_FRAUD: space.standard.get(RECENT_FRAUD, []), IDENTIFYING: identifying}
    for part, own in (memorising | space.standard).items():
        selector.drop_if_it_harms(part, own, memorises=part in memorising)


def _note(
    found: FeatureSearch, result: FeatureTable, space: Space, config: Config, progress: Progress
) -> None:
    if proved := [name for name in result.entities if name not in space.entities]:
        progress.note(f"Entities whose history proved its worth: {', '.join(proved)}.")
    elif finds_entities(config) and not result.entities:
        progress.note("Found no column or combination whose history helps; name one with --entity.")
    if found.rounds:
        added = sum(len(f.features) for f in found.findings if f.round and f.kept)
        progress.note(
            f"The feature search screened {found.candidates:,} candidates and added {added}. It "
            f"ended after round {found.rounds}, since {found.ended}."
        )
