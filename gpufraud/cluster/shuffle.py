"""Features on the workers: row and fitted ones in each part, history after a shuffle by entity.

No statistic is defined here. A shard holds whole timelines, so `History` runs on it unchanged.
"""

from dataclasses import replace
from operator import getitem
from typing import NamedTuple

import numpy as np

from gpufraud.cluster.connection import Future
from gpufraud.cluster.spread import Spread
from gpufraud.data.hashing import NOBODY
from gpufraud.data.table import TIME, Table
from gpufraud.engine import choose_engine, to_host
from gpufraud.features.feature import Keying
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.history.batch import entity_key
from gpufraud.features.history.log import EventLog, Verdicts

SHARD_ROWS = 1_000_000
NOT_ASKED = -1

Answer = tuple[np.ndarray, np.ndarray]  # places in a block, and one key's features for them


class Share(NamedTuple):
    """What only the driver knows of one part."""

    places: np.ndarray  # of the part's rows that are in the table, and not repeats
    rows: np.ndarray  # their numbers in the table, which give the order in time
    verdicts: Verdicts  # by place


class Piece(NamedTuple):
    """One part's rows in one shard. The log's ids are the rows' numbers in the table."""

    log: EventLog
    asked: np.ndarray  # each row's place in the part's block, or NOT_ASKED


def feature_blocks(
    featurizer: Featurizer, parts: Spread, verdicts: Verdicts, rows: np.ndarray, device: str
) -> Spread:
    """The features of these rows, left on the workers as one matrix for each part."""
    run, asked = parts.run, parts.rows(rows)
    places, wanted = np.empty(len(rows), np.int32), []
    for _, own in asked.by_piece():
        places[own] = np.arange(len(own))
        wanted.append(run(np.asarray, asked.place[own]))
    keys = list(dict.fromkeys(feature.keying for feature in featurizer.history_features))
    shares = _shares(parts, verdicts) if keys else []
    answers = [_history(_for_key(featurizer, key), parts, shares, wanted, device) for key in keys]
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


def _shares(parts: Spread, verdicts: Verdicts) -> list[Future]:
    judged, shares = parts.rows(verdicts.row), []
    for (_, rows), (_, own) in zip(parts.by_piece(), judged.by_piece(), strict=True):
        of_part = Verdicts(judged.place[own], verdicts.time[own], verdicts.fraud[own])
        shares.append(parts.run(Share, parts.place[rows], rows, of_part))
    return shares


def _for_key(featurizer: Featurizer, key: Keying) -> Featurizer:
    return featurizer.with_features([f for f in featurizer.history_features if f.keying == key])


def _history(
    featurizer: Featurizer, parts: Spread, shares: list[Future], wanted: list[Future], device: str
) -> list[list[Future]]:
    """For each part, every shard's answer on one key."""
    client, run = parts.client, parts.run
    shards = max(len(client.nthreads()), len(parts.piece) // SHARD_ROWS + 1)

    def transposed(lists: list[Future], length: int) -> list[list[Future]]:
        return [client.map(getitem, lists, [at] * len(lists)) for at in range(length)]

    splits = [
        run(_split, *of_part, featurizer, shards)
        for of_part in zip(parts.pieces, shares, wanted, strict=True)
    ]
    answers = [run(_answer, pieces, featurizer, device) for pieces in transposed(splits, shards)]
    return transposed(answers, len(parts.pieces))


def _split(
    part: Table, share: Share, wanted: np.ndarray, featurizer: Featurizer, shards: int
) -> list[Piece]:
    """A part's log by shard."""
    in_block = np.full(len(part), NOT_ASKED, np.int32)
    in_block[wanted] = np.arange(len(wanted))
    log = replace(featurizer.log(part), verdicts=share.verdicts).take(share.places, np)
    log, in_block = replace(log, id=share.rows), in_block[share.places]
    keys = (entity_key(log.hashes, by, None) for by in featurizer.features[0].keying)
    # A hash's lowest bit is fixed. Nobody has no history, and must not crowd one shard.
    asks, filed = (np.where(key == NOBODY, -1, (key >> 1) % shards) for key in keys)

    def piece(at: int) -> Piece:
        """With a key in another role, a row may ask in one shard and be history in another."""
        here = np.flatnonzero((asks == at) | (filed == at))
        return Piece(log.take(here, np), np.where(asks[here] == at, in_block[here], NOT_ASKED))

    return [piece(at) for at in range(shards)]


def _answer(pieces: list[Piece], featurizer: Featurizer, device: str) -> list[Answer]:
    engine, log = choose_engine(device, "pandas"), _merged([piece.log for piece in pieces])
    log = log.take(np.argsort(log.id, kind="stable"), np)
    asking = [piece.asked != NOT_ASKED for piece in pieces]
    asked = [log.id.searchsorted(p.log.id[own]) for p, own in zip(pieces, asking, strict=True)]
    rows = np.sort(np.concatenate(asked))
    out = engine.xp.empty((len(featurizer.features), len(rows)), dtype="float32")
    if len(rows):
        history = featurizer.history(log.moved(engine.xp.asarray), engine)
        history.compute(featurizer.features, engine.xp.asarray(rows), list(out))
    values = to_host(out)
    return [
        (piece.asked[own], values[:, rows.searchsorted(its_rows)])
        for piece, own, its_rows in zip(pieces, asking, asked, strict=True)
    ]


def _merged(logs: list[EventLog]) -> EventLog:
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
