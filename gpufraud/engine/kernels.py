"""Loops that NumPy cannot express, compiled by Numba. Reach them through `kernels_for`.

None defines a feature. Each gives what its caller would otherwise get from array code, which small
jobs and GPUs still use, and tests hold the two equal.
"""

import numpy as np
from numba import uint64 as at  # an unsigned index spares the test for a negative one

from gpufraud.engine.jit import compiled as _compiled


@_compiled
def factorize(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes and distinct values of hashes, whose bits are random already and pick a slot."""
    codes, distinct = np.empty(len(hashes), np.int64), np.empty(len(hashes), np.int64)
    row, count, size = 0, 0, 1 << 12
    while row < len(hashes):
        size *= 4
        slots = np.full(size, -1, np.int32)
        for code in range(count):
            slot = (distinct[code] >> 16) & (size - 1)
            while slots[at(slot)] >= 0:
                slot = (slot + 1) & (size - 1)
            slots[at(slot)] = code
        while row < len(hashes) and 3 * count < size:
            slot = (hashes[row] >> 16) & (size - 1)
            while slots[at(slot)] >= 0 and distinct[at(slots[at(slot)])] != hashes[row]:
                slot = (slot + 1) & (size - 1)
            if slots[at(slot)] < 0:
                slots[at(slot)], distinct[count] = count, hashes[row]
                count += 1
            codes[row] = slots[at(slot)]
            row += 1
    return codes, distinct[:count].copy()


@_compiled
def partition(hashes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A counting sort into `count` parts by the hashes' high bits, without the missing (0).

    Returns the rows in that order, each row's place in it or -1, and where each part starts.
    """
    order, places = np.empty(len(hashes), np.int32), np.empty(len(hashes), np.int32)
    starts = np.zeros(count + 2, np.int64)
    for row in range(len(hashes)):
        places[row] = part = ((hashes[row] >> 31) & 0xFFFFFFFF) * count >> 32
        starts[at(part + 2)] += hashes[row] != 0
    for part in range(1, len(starts)):
        starts[part] += starts[part - 1]
    for row in range(len(hashes)):
        place, following = -1, at(places[row] + 1)
        if hashes[row] != 0:
            place = starts[following]
            order[at(place)], starts[following] = row, place + 1
        places[row] = place
    return order, places, starts[:-1]


@_compiled
def spread(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Into `partition`'s order. Unlike a gather for each part, it reads the values once."""
    for row in range(len(places)):
        if places[row] >= 0:
            out[at(places[row])] = values[row]


@_compiled
def divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN in place of a division by zero."""
    found = np.empty(len(top), np.float64)
    for place in range(len(top)):
        found[place] = np.divide(top[place], bottom[place] if bottom[place] != 0 else np.nan)
    return found


@_compiled
def merge(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Undo `partition`, with NaN for the rows that it left out."""
    for row in range(len(places)):
        out[row] = values[at(places[row])] if places[row] >= 0 else np.nan


@_compiled
def gather(by_rank: np.ndarray, events: np.ndarray, bits: int, out: np.ndarray) -> None:
    """The value of each of `group`'s events."""
    for place in range(len(events)):
        out[place] = by_rank[at(events[place] & ((1 << bits) - 1))]


@_compiled
def differences(running: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    found = np.empty(len(starts), np.int64)
    for query in range(len(starts)):
        found[query] = running[at(ends[query])] - running[at(starts[query])]
    return found


@_compiled
def group(
    codes: np.ndarray,
    included: np.ndarray,
    rows: np.ndarray | None,
    bits: int,
    out: np.ndarray,
    starts: np.ndarray,
) -> None:
    """A counting sort of the included `rows` (by default all) by their codes.

    Writes each one's `code << bits | place in rows` to `out`, and where each code starts to
    `starts`, which comes as zeros, three more than the largest code.
    """
    size = len(codes) if rows is None else len(rows)
    for place in range(size):
        row = place if rows is None else rows[place]
        starts[at(codes[row] + 2)] += included[row]
    for code in range(1, len(starts)):
        starts[code] += starts[code - 1]
    for place in range(size):
        row = place if rows is None else rows[place]
        if included[row]:
            code = codes[row]
            out[at(starts[at(code + 1)])] = code << bits | place
            starts[at(code + 1)] += 1


@_compiled
def number_pairs(
    events: np.ndarray, bits: int, values: np.ndarray, count: int
) -> tuple[np.ndarray, int]:
    """Each row's code for its pair of a key and a value, and the number of pairs.

    `events` are what `group` wrote, and `values` are codes below `count`. Pairs are numbered key by
    key, which needs no hash table and keeps one key's pairs close together.
    """
    codes = np.zeros(len(values), np.int64)
    latest, key, first_of_key, pairs = np.full(count, -1, np.int64), -1, 0, 0
    for event in events:
        row = event & ((1 << bits) - 1)
        first_of_key, key = (first_of_key if event >> bits == key else pairs), event >> bits
        value = at(values[at(row)])
        is_new = latest[value] < first_of_key
        codes[at(row)] = latest[value] = pairs if is_new else latest[value]
        pairs += is_new
    return codes, pairs


@_compiled
def scatter(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for number in range(len(places)):
        out[at(places[number])] = values[number]


@_compiled
def search_groups(
    values: np.ndarray, starts: np.ndarray, codes: np.ndarray, wanted: np.ndarray, less: int
) -> np.ndarray:
    """In each code's ascending slice of `values`, the first place above `wanted - less`.

    While the code stays and `wanted` rises, a search goes on from the last: a merge walk.
    """
    found, code, last, low, stop = np.empty(len(codes), np.int64), -1, 0, 0, 0
    for query in range(len(codes)):
        limit = wanted[query] - less
        if codes[query] != code or limit < last:
            code = codes[query]
            low, stop = starts[at(code)], starts[at(min(code + 1, len(starts) - 1))]
        last, passed = limit, 4
        if low + 4 <= stop:  # four at once, since a branch on each would be mispredicted
            passed = 0
            for step in range(4):
                passed += values[at(low + step)] <= limit
            low += passed
        high = stop if passed == 4 else low
        if low + 4 < high and values[at(low + 4)] > limit:
            high = low + 4
        while low < high:
            middle = (low + high) >> 1
            is_passed = values[at(middle)] <= limit
            low, high = (middle + 1 if is_passed else low), (high if is_passed else middle)
        found[query] = low
    return found


@_compiled
def range_maxima(
    running: np.ndarray, starts: np.ndarray, ends: np.ndarray, sign: int
) -> np.ndarray:
    """The largest step of `running` in each range, or with a `sign` of -1 the smallest.

    A queue holds the steps that no later one beats, so ranges that move forward cost one pass.
    """
    found = np.zeros(len(starts), np.int64)
    room = ends.max() - starts.min() if len(starts) else 0
    places, steps = np.empty(max(room, 0), np.int64), np.empty(max(room, 0), np.int64)
    head = tail = first = read = 0
    for query in range(len(starts)):
        start, end = starts[query], ends[query]
        if start < first or end < read or start >= read:
            head, tail, read = 0, 0, start
        first = start
        while read < end:
            step = sign * (running[at(read + 1)] - running[at(read)])
            while tail > head and steps[at(tail - 1)] <= step:
                tail -= 1
            places[at(tail)], steps[at(tail)] = read, step
            tail, read = tail + 1, read + 1
        if start < end:
            while places[at(head)] < start:
                head += 1
            found[query] = sign * steps[at(head)]
    return found


@_compiled
def weigh_differences(
    rows: np.ndarray, own: np.ndarray, starts: np.ndarray, ends: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each `own` row, the total over a range of `rows` of the weight for the number of columns
    in which the two differ."""
    totals = np.zeros(len(own), np.int64)
    for query in range(len(own)):
        total = 0
        for row in range(starts[query], ends[query]):
            differences = 0
            for column in range(own.shape[1]):
                differences += rows[at(row), at(column)] != own[query, at(column)]
            total += weights[at(differences)]
        totals[query] = total
    return totals


@_compiled
def both_ways(
    rows: np.ndarray, limits: np.ndarray, first_code: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `values` and flattened `slots` that the walks below take. Without `limits`, no slots."""
    width = rows.shape[1]
    values = np.empty((len(rows), 2 * width), np.float32)
    slots = np.empty(values.size if len(limits) else 0, np.int32)
    for row in range(len(rows)):
        for place in range(width):
            value, is_missing = rows[row, place], np.isnan(rows[row, place])
            values[row, place] = -np.inf if is_missing else value
            values[row, width + place] = np.inf if is_missing else value
            if len(limits):
                code = first_code + (int(value) if 0 <= value < limits[place] else limits[place])
                cell = 2 * width * row + place
                slots[at(cell)], slots[at(cell + width)] = (0, 1) if is_missing else (code, code)
    return values, slots


@_compiled
def add_path_gains(
    nodes: np.ndarray,
    trees: int,
    depth: int,
    values: np.ndarray,
    slots: np.ndarray | None,
    sets: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """Walk each row of `values` through `Trees`' layout, adding each split's gain to its column.

    A node's fields are its column, threshold, left child, mean and set; `slots` come flattened.
    Sixty-four rows go through a tree in step, so that none waits for its own last read.
    """
    fields, width = at(nodes.shape[1]), at(values.shape[1])
    integers, value, total = nodes.ravel().view(np.uint32), values.ravel(), out.ravel()
    numbers, node_of = integers.view(np.float32), np.empty(64, np.uint64)
    for first in range(0, len(values), 64):
        size = at(min(64, len(values) - first))
        for tree in range(trees):
            node_of[:] = at(tree) * fields
            for _ in range(depth):
                moved, row = False, at(first) * width
                for place in range(size):
                    node = node_of[place]
                    cell = row + integers[node]
                    goes_right = value[cell] >= numbers[node + at(1)]
                    if sets is not None and slots is not None and integers[node + at(4)]:
                        goes_right |= sets[integers[node + at(4)] + at(slots[cell])]
                    child = (integers[node + at(2)] + at(goes_right)) * fields
                    total[cell] += np.float64(numbers[child + at(3)]) - numbers[node + at(3)]
                    node_of[place], moved, row = child, moved | (child != node), row + width
                if not moved:
                    break


@_compiled
def sum_leaves(
    nodes: np.ndarray,
    trees: int,
    depth: int,
    values: np.ndarray,
    slots: np.ndarray,
    sets: np.ndarray,
) -> np.ndarray:
    """Each row's leaves, added in order and in float32. Arguments are as for `add_path_gains`,
    but without category splits `sets` is empty, so that one compiled version serves every model.

    Here sixty-four trees go in step, which is as quick for one row as for many.
    """
    fields, width, has_sets = at(nodes.shape[1]), at(values.shape[1]), len(sets) > 0
    integers, value = nodes.ravel().view(np.uint32), values.ravel()
    numbers, node_of = integers.view(np.float32), np.empty(64, np.uint64)
    sums = np.zeros(len(values), np.float32)
    for first in range(0, trees, 64):
        size = at(min(64, trees - first))
        for row in range(len(values)):
            start, total = at(row) * width, sums[row]
            for place in range(size):
                node_of[place] = (at(first) + place) * fields
            for _ in range(depth):
                for place in range(size):
                    node = node_of[place]
                    cell = start + integers[node]
                    goes_right = value[cell] >= numbers[node + at(1)]
                    if has_sets and integers[node + at(4)]:  # few nodes have one
                        goes_right |= sets[integers[node + at(4)] + at(slots[cell])]
                    node_of[place] = (integers[node + at(2)] + at(goes_right)) * fields
            for place in range(size):
                total += numbers[node_of[place] + at(3)]
            sums[row] = total
    return sums
