"""The steps that read and change the service's timelines, and the loop that runs a list of them.

A key's timeline is a chain of pieces. The older ones lie in the index's layers, which workers
share. The newest is in the worker's own `TAIL`, if the key has changed since the index was written.
A change further back first copies the events from there on into that piece.

No step defines a statistic. This is plain Python on whole numbers, which small jobs run as it is
and `live_kernel` compiles. `memory` holds numbered arrays, which `live_timeline` lays out.
"""

from bisect import bisect_right
from typing import Any

from gpufraud.features.history.terms import CLOSEST_POWER, POWER_STEP

# A step is its operation, a stream, a key's number in FOUND, the registers of its result and of
# two operands, and a term's place.
STEP_WORDS = 7
FIND, AFTER, TIME, TOTAL, LARGEST, SMALLEST, CLOSENESS, STAGE, INSERT, REMOVE, CUT = range(11)
ADD, SUBTRACT, MAXIMUM, MINIMUM, AND, OR, EQUAL, GREATER, AT_LEAST = range(11, 20)
UNCOMPARED = -1  # staged in place of a hash

TAIL, STREAMS, FOUND, STAGED, EXTREMES, FIRST_STORED = range(6)  # the arrays in `memory`
# Of each stream in STREAMS. The arrays of its keys, one for each layer, start at `_KEYS`; those of
# its lists, four for each layer, at `_LISTS`. A stream with nothing stored has no `_LAYERS`.
# The streams that share their keys are neighbours.
STREAM_WORDS = 6
_KEYS, _LISTS, _LAYERS, _WIDTH, _PLACE, _SIBLINGS = range(STREAM_WORDS)
# FOUND begins with the numbers of layers, of keys in a row, and of rows that are sought together.
# Then each of those rows' keys has its hash, its entry in the tail, and its code in each layer.
FOUND_START, FOUND_WORDS, _GUESSES = 3, 2, 3
# The tail begins with these words and its buckets. Nothing below FLOOR changes without a note in
# the JOURNAL, so that a rehearsal can be undone.
USED, WANTED, FLOOR, JOURNAL, _FIRST_BUCKET = range(5)
_BUCKET_BITS = 17
FIRST_FREE = _FIRST_BUCKET + (1 << _BUCKET_BITS)
# A bucket is a tree of entries: a key, its kind, two children, and a piece for each of its streams.
# A piece is its first position, its size and its room; then that many times, and rows of totals.
_ENTRY_WORDS, _PIECE_WORDS, _NOTE_WORDS = 4, 3, 3
_SPAN, REMEMBERED_SPANS = 1024, 1 << 16  # the extremes of whole spans of stored events are kept
_HASH_BITS = 2**63 - 1
_NEAR = 128  # places, within which two guesses mostly come
END = 2**62  # a position or a time after every other


def words(memory: Any, array: int) -> Any:
    return memory[array]


def half_word(memory: Any, array: int, place: int) -> int:
    return memory[array][place]


def length(memory: Any, array: int) -> int:
    return len(memory[array])


def wrapped(total: int) -> int:
    """Totals may overflow, which leaves their differences right."""
    return (total + 2**63) % 2**64 - 2**63


def search(ordered: Any, value: int, low: int, high: int) -> int:
    return bisect_right(ordered, value, low, high)


def is_compiled() -> bool:
    return False


def prefetch(memory: Any, array: int, byte: int) -> None:
    """Compiled, it asks for some memory to be cached, and does not wait."""


def run(memory: Any, steps: Any, registers: Any, rows: int, resume: int) -> int:
    """Take all the steps for one row after another. `registers` has `rows` numbers for each one.

    Returns -1; or, if the tail needs more room, where to `resume`.
    """
    first, found = resume % len(steps), words(memory, FOUND)
    key_words = FOUND_WORDS + found[0]
    for row in range(resume // len(steps), rows):
        if not first and not row % found[2]:
            _seek(memory, steps, registers, rows, row)
        first_key = FOUND_START + row % found[2] * found[1] * key_words
        for at in range(first, len(steps), STEP_WORDS):
            operation, stream, out = steps[at], steps[at + 1], steps[at + 3]
            key = first_key + steps[at + 2] * key_words
            a, b = registers[steps[at + 4] * rows + row], registers[steps[at + 5] * rows + row]
            if operation == FIND:
                found[key + 1] = _entry(memory, stream, a)
            elif operation == STAGE:
                words(memory, STAGED)[steps[at + 6]] = a
            elif INSERT <= operation <= CUT:
                if b and not _change(memory, operation, stream, key, a):
                    return row * len(steps) + at
            elif operation >= ADD:
                registers[out * rows + row] = _arithmetic(operation, a, b)
            else:
                value = _read(memory, operation, stream, key, a, b, steps[at + 6])
                registers[out * rows + row] = value
        first = 0
    return -1


def _arithmetic(operation: int, a: int, b: int) -> int:
    if operation == ADD:
        return a + b
    if operation == SUBTRACT:
        return a - b
    if operation == MAXIMUM:
        return a if a > b else b
    if operation == MINIMUM:
        return a if a < b else b
    if operation == AND:
        return a & b
    if operation == OR:
        return a | b
    return 1 if (a == b and operation != GREATER) or (a > b and operation != EQUAL) else 0


def _read(memory: Any, operation: int, stream: int, key: int, a: int, b: int, term: int) -> int:
    if operation == AFTER:
        return _after(memory, stream, key, a)
    if operation == TIME:
        return _value(memory, stream, key, a, -1)
    if a >= b:
        return 0
    if operation == TOTAL:
        return _total(memory, stream, key, a, b, term)
    if operation == CLOSENESS:
        return _closeness(memory, stream, key, a, b)
    return _extreme(memory, stream, key, a, b, term, 1 if operation == LARGEST else -1)


def _seek(memory: Any, steps: Any, registers: Any, rows: int, first: int) -> None:
    """Find the keys of the next few rows in every layer. Waiting for memory is most of a row's
    time, so compiled code goes in turns, each of which asks for what the next one reads."""
    found = words(memory, FOUND)
    key_words, count = FOUND_WORDS + found[0], found[2] if first + found[2] < rows else rows - first
    for turn in range(_GUESSES + 2) if is_compiled() else range(_GUESSES, _GUESSES + 1):
        for at in range(0, len(steps), STEP_WORDS):
            for row in range(count if steps[at] == FIND else 0):
                key = FOUND_START + (row * found[1] + steps[at + 2]) * key_words
                found[key] = registers[steps[at + 4] * rows + first + row]
                if turn <= _GUESSES:
                    _approach(memory, steps[at + 1], key, turn)
                if is_compiled() and found[key]:
                    _prefetch_pieces(memory, steps[at + 1], key, turn)


def _approach(memory: Any, stream: int, key: int, turn: int) -> None:
    """Guess a key's place in each layer, since hashes are spread evenly. At last find it, or -1."""
    found = words(memory, FOUND)
    hashed, array = found[key], words(memory, STREAMS)[stream + _KEYS]
    for at in range(key + FOUND_WORDS, key + FOUND_WORDS + found[0]):
        keys, count, guess = words(memory, array), length(memory, array), found[at] if turn else 0
        if not hashed or not count:
            found[at] = -1
        elif turn < _GUESSES:
            found[at] = guess = _guessed(count, hashed, guess, keys[guess] if turn else 0)
            prefetch(memory, array, 8 * guess)
        elif is_compiled():
            found[at] = _code(keys, count, hashed, guess, 4)
        else:
            found[at] = _code(keys, count, hashed, 0, count)
        array += 1


def code_of(keys: Any, hashed: int) -> int:
    """A hash's place among sorted ones, or -1. Two guesses spare most reads of a large file."""
    count = len(keys)
    if count <= _NEAR**2:
        return _code(keys, count, hashed, 0, count) if count else -1
    guess = _guessed(count, hashed, 0, 0)
    return _code(keys, count, hashed, _guessed(count, hashed, guess, keys[guess]), _NEAR)


def _guessed(count: int, hashed: int, place: int, there: int) -> int:
    """Where a hash should be among so many, judging by the one that is `there` at a place."""
    place += ((hashed >> 32) - (there >> 32)) * count >> 31
    return 0 if place < 0 else place if place < count else count - 1


def _code(keys: Any, count: int, hashed: int, guess: int, reach: int) -> int:
    while (guess >= reach and keys[guess - reach] > hashed) or (
        guess + reach < count and keys[guess + reach] <= hashed
    ):
        reach *= 4
    low, high = guess - reach if guess > reach else 0, guess + reach
    place = search(keys, hashed, low, high if high < count else count) - 1
    return place if place >= 0 and keys[place] == hashed else -1


def _prefetch_pieces(memory: Any, first: int, key: int, turn: int) -> None:
    """Of the streams from `first` on that share a key."""
    tail, streams, found = words(memory, TAIL), words(memory, STREAMS), words(memory, FOUND)
    if turn < _GUESSES:
        bucket = _bucket(streams[first + _KEYS], found[key])
        prefetch(memory, TAIL, 8 * (tail[bucket] if turn else bucket))
        return
    entry = found[key + 1] = (
        _entry(memory, first, found[key]) if turn == _GUESSES else found[key + 1]
    )
    for stream in range(first, first + streams[first + _SIBLINGS] * STREAM_WORDS, STREAM_WORDS):
        if entry:
            prefetch(memory, TAIL, 8 * tail[entry + _ENTRY_WORDS + streams[stream + _PLACE]])
        for layer in range(streams[stream + _LAYERS]):
            code, lists = found[key + FOUND_WORDS + layer], streams[stream + _LISTS] + 4 * layer
            if code >= 0 and turn == _GUESSES:
                prefetch(memory, lists, 4 * code)
                prefetch(memory, lists + 1, 4 * code)
            elif code >= 0:
                low, high = half_word(memory, lists, code), half_word(memory, lists, code + 1)
                for place in range(high - 1, low - 1 if low > high - 64 else high - 64, -8):
                    prefetch(memory, lists + 2, 8 * place)
                if high > low:
                    prefetch(memory, lists + 2, 8 * low)
                if high > low and streams[stream + _WIDTH]:
                    prefetch(memory, lists + 3, 8 * (high - 1) * streams[stream + _WIDTH])


def _entry(memory: Any, stream: int, hashed: int) -> int:
    """A key's place in the tail, or 0."""
    tail = words(memory, TAIL)
    return tail[_link(tail, words(memory, STREAMS)[stream + _KEYS], hashed)]


def _bucket(kind: int, hashed: int) -> int:
    return _FIRST_BUCKET + (((hashed >> 1) ^ kind) & ((1 << _BUCKET_BITS) - 1))


def _link(tail: Any, kind: int, hashed: int) -> int:
    """The word that has, or is to have, the place of a key's entry."""
    link, bits = _bucket(kind, hashed), hashed >> (_BUCKET_BITS + 1)
    while True:
        entry = tail[link]
        if not entry or (tail[entry] == hashed and tail[entry + 1] == kind):
            return link
        link, bits = entry + 2 + (bits & 1), bits >> 1


def _piece(memory: Any, stream: int, key: int, layer: int) -> tuple[int, int, int, int, int, int]:
    """Of a layer, or of the tail, which comes after them: the key's first position there, or END;
    how many events follow; and the array and place of their times, and of their totals."""
    streams, found = words(memory, STREAMS), words(memory, FOUND)
    if layer == streams[stream + _LAYERS]:
        tail, entry = words(memory, TAIL), found[key + 1]
        at = tail[entry + _ENTRY_WORDS + streams[stream + _PLACE]] if entry else 0
        if not at:
            return END, 0, 0, 0, 0, 0
        low = at + _PIECE_WORDS
        return tail[at], tail[at + 1], TAIL, low, TAIL, low + tail[at + 2]
    code = found[key + FOUND_WORDS + layer]
    if code < 0:
        return END, 0, 0, 0, 0, 0
    lists = streams[stream + _LISTS] + 4 * layer
    low, high = half_word(memory, lists, code), half_word(memory, lists, code + 1)
    if not low <= high <= length(memory, lists + 2):  # compiled code would read whatever is there
        raise IndexError("a segment of the index is damaged")
    base = half_word(memory, lists + 1, code)
    return base, high - low, lists + 2, low, lists + 3, low * streams[stream + _WIDTH]


def _after(memory: Any, stream: int, key: int, time: int) -> int:
    """The position before the first event later than `time`."""
    most, layer = END, words(memory, STREAMS)[stream + _LAYERS]
    while most and layer >= 0:
        base, size, array, low, _, _ = _piece(memory, stream, key, layer)
        if base < most:  # an older piece may go on with events that were replaced
            times, size = words(memory, array), size if size < most - base else most - base
            if size and times[low + size - 1] <= time:
                return base + size
            if size and times[low] <= time:
                return base + search(times, time, low, low + size) - low
            most = base
        layer -= 1
    return 0


def _value(memory: Any, stream: int, key: int, position: int, term: int) -> int:
    """An event's running total of a term, or for -1 its time. It is 0 if there is no such event."""
    layer, width = words(memory, STREAMS)[stream + _LAYERS], words(memory, STREAMS)[stream + _WIDTH]
    while position >= 0 and layer >= 0:
        base, size, times, low, totals, first = _piece(memory, stream, key, layer)
        if position >= base + size:
            return 0
        if position >= base and term < 0:
            return words(memory, times)[low + position - base]
        if position >= base:
            return words(memory, totals)[first + (position - base) * width + term]
        layer -= 1
    return 0


def _total(memory: Any, stream: int, key: int, start: int, end: int, term: int) -> int:
    total = _value(memory, stream, key, end - 1, term)
    return wrapped(total - _value(memory, stream, key, start - 1, term))


def _extreme(memory: Any, stream: int, key: int, start: int, end: int, term: int, sign: int) -> int:
    """The largest term between two positions, or with a `sign` of -1 the smallest."""
    layer, width = words(memory, STREAMS)[stream + _LAYERS], words(memory, STREAMS)[stream + _WIDTH]
    best = -END
    while start < end and layer >= 0:
        base, size, _, _, totals, first = _piece(memory, stream, key, layer)
        if base < end <= base + size:
            own = start if start > base else base
            value = sign * _total(memory, stream, key, own, own + 1, term)  # needs the piece before
            low, high = first + (own + 1 - base) * width + term, first + (end - base) * width + term
            other = _largest_step(memory, totals, low, high, width, sign)
            best, end = best if best > value else value, own
            best = best if best > other else other
        layer -= 1
    return sign * best


def _largest_step(memory: Any, array: int, low: int, high: int, width: int, sign: int) -> int:
    """Among every `width`th of an array's totals, from `low` up to `high`."""
    totals, remembered, best = words(memory, array), words(memory, EXTREMES), -END
    while low < high:
        stop = low + (_SPAN - low // width % _SPAN) * width
        is_kept = array != TAIL and stop <= high and stop - low == _SPAN * width
        name, own = ((array << 40) + low) * sign, -END
        slot = 2 * (
            (low // width // _SPAN + 7919 * (array * sign + 61 * (low % width))) % REMEMBERED_SPANS
        )
        if is_kept and remembered[slot] == name:
            own = remembered[slot + 1]
        else:
            for place in range(low, stop if stop < high else high, width):
                step = sign * wrapped(totals[place] - totals[place - width])
                own = step if step > own else own
            if is_kept:
                remembered[slot], remembered[slot + 1] = name, own
        best, low = own if own > best else best, stop
    return best


def _closeness(memory: Any, stream: int, key: int, start: int, end: int) -> int:
    """Of the STAGED hashes to those of each event between two positions, in total."""
    layer, width = words(memory, STREAMS)[stream + _LAYERS], words(memory, STREAMS)[stream + _WIDTH]
    staged, total = words(memory, STAGED), 0
    while start < end and layer >= 0:
        base, size, _, _, array, first = _piece(memory, stream, key, layer)
        if base < end <= base + size:
            own, totals = start if start > base else base, words(memory, array)
            total += _closeness_of(_differences(memory, stream, key, own))  # needs the piece before
            for at in range(first + (own + 1 - base) * width, first + (end - base) * width, width):
                differences = 0
                for term in range(width):
                    hashed = (totals[at + term] - totals[at + term - width]) & _HASH_BITS
                    differences += (hashed != staged[term]) & (staged[term] != UNCOMPARED)
                total += _closeness_of(differences)
            end = own
        layer -= 1
    return total


def _closeness_of(differences: int) -> int:
    power = CLOSEST_POWER - POWER_STEP * differences
    return 1 << power if power > 0 else 1


def _differences(memory: Any, stream: int, key: int, position: int) -> int:
    """How many of the STAGED hashes are not an event's."""
    staged, count = words(memory, STAGED), 0
    for term in range(words(memory, STREAMS)[stream + _WIDTH]):
        own = _total(memory, stream, key, position, position + 1, term)
        count += staged[term] != UNCOMPARED and staged[term] != own
    return count


def _change(memory: Any, operation: int, stream: int, key: int, time: int) -> bool:
    """Insert an event with the STAGED terms, remove one with those hashes, or cut the timeline
    before a time. Returns false, with nothing changed, if the tail lacks room."""
    if not words(memory, FOUND)[key]:  # a missing key is nobody
        return True
    position = _after(memory, stream, key, time if operation == INSERT else time - 1)
    size = position if operation == CUT else _after(memory, stream, key, END)
    while operation == REMOVE:
        if position == size or _value(memory, stream, key, position, -1) != time:
            return True
        if not _differences(memory, stream, key, position):
            break
        position += 1
    piece = _own_piece(memory, stream, key, position, size)
    if not piece:
        return False
    tail, width = words(memory, TAIL), words(memory, STREAMS)[stream + _WIDTH]
    place, held = position - tail[piece], size - tail[piece]
    times, totals = piece + _PIECE_WORDS, piece + _PIECE_WORDS + tail[piece + 2]
    if operation == REMOVE:
        for at in range(times + place, times + held - 1):
            tail[at] = tail[at + 1]
        for at in range(place * width, (held - 1) * width):
            own = words(memory, STAGED)[at % width]
            tail[totals + at] = wrapped(tail[totals + at + width] - own)
        held -= 1
    elif operation == INSERT:
        for at in range(times + held, times + place, -1):
            tail[at] = tail[at - 1]
        for term in range(width):
            own, first = words(memory, STAGED)[term], totals + place * width + term
            for at in range(totals + held * width + term, first, -width):
                tail[at] = wrapped(tail[at - width] + own)
            tail[first] = wrapped(_value(memory, stream, key, position - 1, term) + own)
        tail[times + place], held = time, held + 1
    tail[piece + 1] = held
    return True


def _own_piece(memory: Any, stream: int, key: int, position: int, size: int) -> int:
    """The place of a piece that may be changed. It holds the events from `position` up to `size`,
    with room for one more. It is 0 if the tail lacks room."""
    tail, streams, found = words(memory, TAIL), words(memory, STREAMS), words(memory, FOUND)
    layer, width = streams[stream + _LAYERS], streams[stream + _WIDTH]
    base, held, _, low, _, first = _piece(memory, stream, key, layer)
    if base <= position and low > tail[FLOOR] and size - base < first - low:
        return low - _PIECE_WORDS
    if base > position:  # at least twice as far back, so that late rows seldom copy it again
        base = position if position < base - held or position == size else base - held
        base = base if base > 0 else 0
    room, entry_words = (size - base) * 3 // 2 + 2, _ENTRY_WORDS + streams[stream + _SIBLINGS]
    piece_words = _PIECE_WORDS + room * (1 + width)
    tail[WANTED] = tail[USED] + piece_words + entry_words + 2 * _NOTE_WORDS
    if tail[WANTED] > length(memory, TAIL):
        return 0
    piece, end = _allocate(tail, piece_words), size
    tail[piece], tail[piece + 1], tail[piece + 2] = base, size - base, room
    while end > base and layer >= 0:
        start, held, times, low, totals, first = _piece(memory, stream, key, layer)
        if start < end <= start + held:
            own, to = start if start > base else base, piece + _PIECE_WORDS
            _copy(words(memory, times), low + own - start, tail, to + own - base, end - own)
            first, to = first + (own - start) * width, to + room + (own - base) * width
            _copy(words(memory, totals), first, tail, to, (end - own) * width)
            end = own
        layer -= 1
    link = _link(tail, streams[stream + _KEYS], found[key])
    entry = tail[link]
    if not entry:
        entry = _allocate(tail, entry_words)
        tail[entry], tail[entry + 1] = found[key], streams[stream + _KEYS]
        for at in range(entry + 2, entry + entry_words):
            tail[at] = 0
        _point(tail, link, entry)
    found[key + 1] = entry
    _point(tail, entry + _ENTRY_WORDS + streams[stream + _PLACE], piece)
    return piece


def _copy(source: Any, first: int, target: Any, to: int, count: int) -> None:
    for at in range(count):
        target[to + at] = source[first + at]


def _allocate(tail: Any, size: int) -> int:
    tail[USED] += size
    return tail[USED] - size


def _point(tail: Any, link: int, to: int) -> None:
    if link < tail[FLOOR]:
        note = _allocate(tail, _NOTE_WORDS)
        tail[note], tail[note + 1], tail[note + 2] = tail[JOURNAL], link, tail[link]
        tail[JOURNAL] = note
    tail[link] = to


def undo(memory: Any, journal: int) -> None:
    """Take back the changes that were noted after this note."""
    tail = words(memory, TAIL)
    while tail[JOURNAL] != journal:
        note = tail[JOURNAL]
        tail[JOURNAL], tail[tail[note + 1]] = tail[note], tail[note + 2]
