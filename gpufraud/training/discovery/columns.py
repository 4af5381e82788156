"""What each column is, judged by its values: a key, a category, a quantity or a coordinate.

No label is used, so a key is found however few the frauds are.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from gpufraud.data.columns import Coded
from gpufraud.data.hashing import NOBODY
from gpufraud.data.infer.names import words
from gpufraud.engine import Array, to_host
from gpufraud.features.inputs import TableInputs
from gpufraud.training.discovery.codes import are_few_codes, number_kind

FEWEST_VALUES = 20  # of a key
FEWEST_RECURRING = 5  # values of a key that are seen again
COMMONEST_SHARE = 0.75  # a column with more of its rows on one value tells few of them apart
ALIKE = 0.75  # keys of one partition differ by less than this in their number of values
REGULAR_ROWS = 30  # for each value of a key, by which nearly all are seen early
SMALL_NUMBER = 1_000_000
MOST_COMPARED = 24  # columns of a kind; pairs of them are compared
# By the shape of a text: the name of its telling part, and the expression for that part.
_PARTS = {
    r"[^@\s]+@[^@\s]+\.\w+": ("domain", "email_domain({})"),
    r"\d{1,3}(\.\d{1,3}){3}|([0-9a-f]{0,4}:){3,7}[0-9a-f]{0,4}": ("network", "ip_prefix({})"),
    r"[2-6]\d{3}[ -]?\d\d([ -]?[\d*x]){3,9}[ -]?\d{4}": ("bin", "leading_digits({}, 6)"),
}


@dataclass(frozen=True)
class Values:
    """A column's distinct values."""

    codes: Array  # for each row; -1 where missing
    hashes: np.ndarray  # for each code
    counts: np.ndarray  # for each code

    def __len__(self) -> int:
        return int((self.counts > 0).sum())

    @property
    def recurring(self) -> int:
        return int((self.counts > 1).sum())

    @property
    def could_be_key(self) -> bool:
        many = len(self) >= FEWEST_VALUES and self.recurring >= FEWEST_RECURRING
        return many and self.counts.max() <= COMMONEST_SHARE * self.counts.sum()


class Columns:
    """The kinds of some columns. No list depends on the order in which the file has them."""

    def __init__(self, inputs: TableInputs, names: Iterable[str], amount: str | None) -> None:
        self._inputs, self._xp = inputs, inputs.xp
        self.names = sorted(names)
        self.values: dict[str, Values] = {}  # of all but fractional numbers
        self.texts = [name for name in self.names if isinstance(inputs[name], Coded)]
        self.places = list(self._coordinates())
        kinds = dict(zip(self.names, inputs.engine.map(self._kind, self.names), strict=True))
        kinds |= dict.fromkeys([name for pair in self.places for name in pair], "coordinate")
        kinds |= {name: "quantity" for name in self.names if name == amount}

        def of_kind(kind: str) -> list[str]:
            names = [name for name in self.names if kinds[name] == kind]
            return sorted(names, key=lambda n: -len(self.values[n]) if n in self.values else 0)

        self.quantities, self.categories = of_kind("quantity"), of_kind("category")
        self.possible_keys = of_kind("possible code")  # entities only if their history helps
        self.keys: list[str] = []
        self.same_as: dict[str, str] = {}  # a merged key, and the one that stands for it
        for name in of_kind("code"):
            self._admit(name)
        self.vocabularies = list(self._shared_vocabularies())
        for pair in self.vocabularies:  # numbers that are a key in one role are one in the other
            for name in (
                set(pair).intersection(self.possible_keys) if set(pair) & {*self.keys} else ()
            ):
                self.possible_keys.remove(name)
                self.keys.append(name)
        self.keys.sort(key=lambda name: -self.values[name].recurring)

    @property
    def codes(self) -> list[str]:
        """The keys, and then the possible ones."""
        return [*self.keys, *self.possible_keys]

    def _kind(self, name: str) -> str:
        inputs, xp = self._inputs, self._xp
        if name not in self.texts and (inputs.numbers(name) % 1 > 0).any():
            return "quantity"
        hashes = inputs.as_hashes(inputs[name])
        codes, distinct = inputs.engine.factorize(hashes)
        distinct = to_host(distinct)
        counts = to_host(xp.bincount(codes)) * (distinct != NOBODY)
        own = self.values[name] = Values(xp.where(hashes == NOBODY, -1, codes), distinct, counts)
        if name in self.texts:
            few = 1 < len(own) < counts.sum() / 2
            return "code" if own.could_be_key else "category" if few else "other"
        numbers = xp.zeros(len(counts))
        numbers[codes] = inputs.numbers(name)
        values = to_host(numbers)[counts > 0].clip(-(2**53), 2**53).astype(np.int64)
        values, counts = np.sort(values), counts[counts > 0][values.argsort()]
        if own.could_be_key:
            return number_kind(values, counts)
        return "category" if len(own) < FEWEST_VALUES and are_few_codes(values) else "quantity"

    def _admit(self, name: str) -> None:
        """A code becomes a key, unless it only repeats or describes a finer key."""
        size = len(self.values[name])
        for finer in self.keys[:MOST_COMPARED]:
            if not self.determines(finer, name):
                continue
            if size >= ALIKE * len(self.values[finer]):
                if self._gains_partners(name, finer):
                    continue
                self.same_as[name] = finer
                return
            if size < (100 if name in self.texts else 1000):  # a state, a credit score
                (self.categories if name in self.texts else self.possible_keys).append(name)
                return
        self.keys.append(name)

    def _distinct(self, first: Array, second: Array) -> tuple[int, int, int]:
        """Of the rows that have both codes: how many, their first codes, and their pairs."""
        both = (first >= 0) & (second >= 0)
        pairs = self._xp.sort((first[both].astype("int64") << 32) | second[both])
        changes = ((codes[1:] != codes[:-1]).sum() for codes in (pairs >> 32, pairs))
        firsts, distinct = (int(count) + 1 for count in changes)
        return len(pairs), firsts, distinct

    def determines(self, key: str, name: str) -> bool:
        """Whether a key's rows nearly always agree on the column."""
        if name in self.values:
            codes = self.values[name].codes
        else:
            codes = self._inputs.engine.factorize(self._inputs.as_hashes(self._inputs[name]))[0]
        rows, keys, pairs = self._distinct(self.values[key].codes, codes)
        return rows - keys >= FEWEST_RECURRING and pairs - keys <= 0.01 * (rows - keys)

    def _gains_partners(self, name: str, finer: str) -> bool:
        """Whether known values keep meeting new finer ones, as a customer does new cards. Two
        regular cardholders who share a postcode are both there from the start."""
        own, other = self.values[name].codes, self.values[finer].codes
        rows = len(own)
        start = rows // 3 if rows > REGULAR_ROWS * len(self.values[finer]) else 0
        early, ever = (self._distinct(own[:end], other[:end]) for end in (start, rows))
        return (ever[2] - ever[1]) - (early[2] - early[1]) > max(2, 1e-4 * rows)

    def is_size(self, name: str) -> bool:
        """Whether a quantity can be the top or the bottom of a ratio."""
        return not (self._inputs.numbers(name) < 0).any()

    def fixed_for(self, key: str) -> list[str]:
        """Numbers that are constant for each of a key's values and nearly as telling, such as a
        cardholder's latitude. Trees can use them to learn who was defrauded before."""
        names = [*self.same_as, *self.possible_keys, *self.quantities[:MOST_COMPARED]]
        names += [name for pair in self.places for name in pair]
        coarse = [n for n, own in self.values.items() if 2 * len(own) < len(self.values[key])]
        return [n for n in names if n != key and n not in coarse and self.determines(key, n)]

    def _shared_vocabularies(self) -> Iterator[tuple[str, str]]:
        """Pairs of columns that draw on one set of values: two countries, a sender and a payee."""
        kinds = self.keys, self.possible_keys, self.categories
        names = [name for kind in kinds for name in kind[:MOST_COMPARED]]
        levels = {n: {*self.values[n].hashes[self.values[n].counts > 0].tolist()} for n in names}
        for first, second in combinations(sorted(names), 2):
            one, other = levels[first], levels[second]
            shared, sizes = len(one & other), (len(one), len(other))
            if shared < max(3, 0.1 * min(sizes)):
                continue
            # Ranges of small numbers overlap by chance, so those need more to show.
            small = self._holds_small_numbers(first) or self._holds_small_numbers(second)
            alike = shared >= max(1000, 0.7 * max(sizes))
            if not small or alike or self._mostly_agree(first, second):
                yield first, second

    def _mostly_agree(self, first: str, second: str) -> bool:
        one, other = self._inputs.hashes(first), self._inputs.hashes(second)
        both = (one != NOBODY) & (other != NOBODY)
        return bool(2 * (both & (one == other)).sum() > both.sum())

    def _holds_small_numbers(self, name: str) -> bool:
        column = self._inputs[name]
        if isinstance(column, Coded):
            return all(isinstance(v, int) and v < SMALL_NUMBER for v in column.levels[:50].tolist())
        return not (column >= SMALL_NUMBER).any()

    def _coordinates(self) -> Iterator[tuple[str, str]]:
        """Small numbers cannot show that they are degrees, so the usual names are needed."""
        numbers = {words(name): name for name in self.names if name not in self.texts}
        for spelt, latitude in numbers.items():
            stem = re.fullmatch(r"(.*?)lat(?:itude)?(?![a-z])(.*)", spelt)
            for word in ("lon", "lng", "long", "longitude") if stem else ():
                longitude = stem and numbers.get(stem[1] + word + stem[2])
                if longitude and not (abs(self._inputs.numbers(latitude)) > 90).any():
                    yield latitude, longitude


def text_parts(inputs: TableInputs, names: Iterable[str]) -> dict[str, str]:
    """Derived columns for the part that many values share: a domain, a network or a card's BIN."""
    parts = {}
    for name in sorted(names):
        if not isinstance(column := inputs[name], Coded) or len(column.levels) < FEWEST_VALUES:
            continue
        codes = to_host(column.codes[:: len(column.codes) // 200 + 1])
        texts = [str(level).lower() for level in islice(column.levels[codes[codes >= 0]], 200)]
        for shape, (part, source) in _PARTS.items():
            if sum(bool(re.fullmatch(shape, text)) for text in texts) > 0.6 * len(texts):
                parts[f"{name}_{part}"] = source.format(f"col({name!r})")
    return parts
