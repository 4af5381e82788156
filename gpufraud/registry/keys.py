"""Hash keys that stay out of a version's files.

Whoever has a name's key and its hashed history can try every card number of a BIN in seconds. So
where a model reads card numbers, the key is kept only in the ledger, and exports and Bentos carry
just a fingerprint of it.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpufraud.errors import InputError
from gpufraud.registry.ledger import reading
from gpufraud.registry.location import ledger_file

KEY_VARIABLE = "GPUFRAUD_HASH_KEY"
_MANIFEST = "bundle.json"
_LONG_NUMBER, _USUAL_CARD = re.compile(r"[0-9]{12,19}"), re.compile(r"[2-6][0-9]{14,15}")
_SAMPLE = 200


def has_card_numbers(columns: Iterable[Any]) -> bool:
    """Whether any column, given as an array of its distinct values, is largely card numbers."""
    samples = (values[:: len(values) // _SAMPLE + 1].tolist() for values in columns)
    # A tenth of all numbers pass Luhn's check by chance.
    return any(3 * sum(map(_is_card_number, sample)) > len(sample) for sample in samples)


def _is_card_number(value: Any) -> bool:
    if not _LONG_NUMBER.fullmatch(text := str(value)):
        return False
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(text)))
    return bool(_USUAL_CARD.fullmatch(text)) or sum(n // 10 + n % 10 for n in doubled) % 10 == 0


def fingerprint(key: str) -> str:
    return hashlib.blake2b(key.encode(), digest_size=8, person=b"fingerprint").hexdigest()


def remove_key(folder: Path) -> None:
    """From a saved bundle."""
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    if manifest["hash_key"]:
        (folder / _MANIFEST).write_text(json.dumps(manifest | {"hash_key": None}, indent=1))


def find_key(wanted: str, name: str) -> str:
    """The key with this fingerprint, from the environment or from this machine's ledger."""
    given = os.environ.get(KEY_VARIABLE, "").strip()
    if fingerprint(given) == wanted:
        return given
    with reading(ledger_file()) as ledger:
        for (key,) in ledger.execute("SELECT hash_key FROM names"):
            if fingerprint(key) == wanted:
                return str(key)
    problem = f"{KEY_VARIABLE} is another model's key" if given else "its hash key travels apart"
    raise InputError(
        f"it reads card numbers, and {problem}; set {KEY_VARIABLE} to what "
        f"`gpufraud models key {name}` prints where the model was trained"
    )
