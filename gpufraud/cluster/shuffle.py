"""Features on the workers: row and fitted ones in each part, history after a shuffle by entity.

No statistic is defined here. A shard holds whole timelines, so `History` runs on it unchanged.
"""

from dataclasses import replace
from operator import getitem

import numpy as np

from gpufraud.cluster.connection import Future
from gpufraud.cluster.spread import Spread
from gpufraud.data.hashing import NOBODY
from gpufraud.data.table import TIME, Table
from gpufraud.engine import choose_engine, to_host
from gpufraud.features.feature import Keying
from gpufraud.features.featurizer import Featurizer, with_reports
from gpufraud.features.history.batch import entity_key
from gpufraud.features.history.log import EventLog

SHARD_ROWS = 1_000_000
# In a shard, a row's id is its return address: its part, above its place in that part's block.
PLACE_BITS = 32
NOT_ASKED = -1

Answer = tuple[np.ndarray, np.ndarray]  # places in a block, and one key's features for them


def feature_blocks(featurizer: Featurizer, parts: Spread, rows: np.ndarray, device: str) -> Spread:
    """The features of these rows, left on the workers as one matrix for each part."""
    run, asked = parts.run, parts.rows(rows)
    places, wanted = np.empty(len(rows), np.int32), []
    for _, own in asked.by_piece():
        places[own] = np.arange(len(own))
        wanted.append(run(np.asarray, asked.place[own]))
    keys = list(dict.fromkeys(feature.keying for feature in featurizer.history_features))
    counted = [run(np.asarray, parts.place[own]) for _, own in parts.by_piece() if keys]
    answers = [_history(_for_key(featurizer, k), parts, counted, wanted, device) for k in keys]
    shared = run(replace, replace(featurizer))  # sent once, and without its caches
    blocks = [
        run(_block, part, wanted[number], shared, [a[number] for a in answers], device)
        for number, part in enumerate(parts.pieces)
    ]
    return replace(asked, pieces=blocks, place=places)


def gathered(blocks: Spread) -> np.ndarray:
    return blocks.gather(_columns)


def _columns(block: np.ndarray, places: np.ndarray) -> np.ndarray:
    return block[:, places]


def _for_key(featurizer: Featurizer, key: Keying) -> Featurizer:
    return featurizer.with_features([f for f in featurizer.history_features if f.keying == key])


def _history(
    featurizer: Featurizer, parts: Spread, counted: list[Future], wanted: list[Future], device: str
) -> list[list[Future]]:
    """For each part, every shard's answer on one key."""
    client, run = parts.client, parts.run
    shards = max(len(client.nthreads()), len(parts.piece) // SHARD_ROWS + 1)

    def transposed(lists: list[Future], length: int) -> list[list[Future]]:
        return [client.map(getitem, lists, [at] * len(lists)) for at in range(length)]

    splits = [
        run(_split, part, number, counted[number], wanted[number], featurizer, shards)
        for number, part in enumerate(parts.pieces)
    ]
    answers = [run(_answer, logs, featurizer, device) for logs in transposed(splits, shards)]
    return transposed(answers, len(parts.pieces))


def _split(
    part: Table,
    number: int,
    counted: np.ndarray,
    wanted: np.ndarray,
    featurizer: Featurizer,
    shards: int,
) -> list[EventLog]:
    """A part's log by shard. `counted` leaves out the rows that repeat another part's."""
    addresses = np.full(len(part), NOT_ASKED)
    addresses[wanted] = (number << PLACE_BITS) + np.arange(len(wanted))
    log = replace(with_reports(featurizer.log(part), part), id=addresses)
    keys = (entity_key(log.hashes, by, None)[counted] for by in featurizer.features[0].keying)
    # A hash's lowest bit is fixed. Nobody has no history, and must not crowd one shard.
    asks, filed = (np.where(key == NOBODY, -1, (key >> 1) % shards) for key in keys)

    def shard(at: int) -> EventLog:
        """With a key in another role, a row may ask in one shard and be history in another."""
        here = (asks == at) | (filed == at)
        own = log.take(counted[here], np)
        return replace(own, id=np.where(asks[here] == at, own.id, NOT_ASKED))

    return [shard(at) for at in range(shards)]


def _answer(logs: list[EventLog], featurizer: Featurizer, device: str) -> list[Answer]:
    engine, log = choose_engine(device), _merged(logs)
    rows = np.flatnonzero(log.id != NOT_ASKED)
    out = engine.xp.empty((len(featurizer.features), len(rows)), dtype="float32")
    if len(rows):
        history = featurizer.history(log.moved(engine.xp.asarray), engine)
        history.compute(featurizer.features, engine.xp.asarray(rows), list(out))
    values, (part, place) = to_host(out), np.divmod(log.id[rows], 1 << PLACE_BITS)
    return [(place[part == at], values[:, part == at]) for at in range(len(logs))]


def _merged(logs: list[EventLog]) -> EventLog:
    """In time order; ties stay in the order of the parts, which is the order of arrival."""
    if len(logs) == 1:
        return logs[0]
    half = len(logs) // 2
    return _merged(logs[:half]).followed_by(_merged(logs[half:]), np)[0]


def _block(
    part: Table, wanted: np.ndarray, featurizer: Featurizer, keys: list[list[Answer]], device: str
) -> np.ndarray:
    block = np.full((len(featurizer.features), len(wanted)), np.nan, np.float32)
    if not len(wanted):
        return block
    engine = choose_engine(device)
    plain = [place for place, feature in enumerate(featurizer.features) if not feature.uses_history]
    own = featurizer.with_features([featurizer.features[place] for place in plain])
    frame = engine.frame({name: part.array(name)[wanted] for name in {TIME, *own.raw_columns}})
    block[plain] = to_host(own.transform(replace(part, frame=frame, engine=engine, reports=None)))
    by_key: dict[Keying, list[int]] = {}
    for place in featurizer.history_places:
        by_key.setdefault(featurizer.features[place].keying, []).append(place)
    for features, answers in zip(by_key.values(), keys, strict=True):
        for places, values in answers:
            block[np.ix_(np.array(features), places)] = values
    return block
