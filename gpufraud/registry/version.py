"""One version's folder: a bundle's files, sealed with their checksums."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpufraud.errors import InputError
from gpufraud.model.card import Card
from gpufraud.registry.keys import find_key

if TYPE_CHECKING:
    from gpufraud.model.bundle import Bundle

FORMAT = 2  # since 2, a version may lack its hash key
SEAL = "version.json"
BENTOML_INFO = "model.yaml"
NAME = "[a-z0-9](?:[a-z0-9_.-]{0,48}[a-z0-9])?"  # of a model or an alias
_LARGEST_NUMBER = 1_000_000
_FILE_NAME = r"\w[\w.-]{0,99}"


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    path: Path

    @classmethod
    def from_folder(cls, folder: str | Path) -> "Version":
        """Needs no ledger, so it reads the version inside a Bento or an unpacked export."""
        seal = _read_seal(Path(folder), "the model")
        return cls(seal["name"], seal["number"], Path(folder))

    @property
    def ref(self) -> str:
        return f"{self.name}:{self.number}"

    @property
    def tag(self) -> str:
        """Its tag in BentoML's model store."""
        return f"{self.name}:{self.path.name}"

    @cached_property
    def checksums(self) -> dict[str, str]:
        return _read_seal(self.path, self.ref)["sha256"]

    @cached_property
    def key_fingerprint(self) -> str | None:
        """Set if the hash key is not in the version's files."""
        return _read_seal(self.path, self.ref).get("key_fingerprint")

    @cached_property
    def card(self) -> Card:
        self._verify("card.json")
        return Card.parse(json.loads((self.path / "card.json").read_bytes()))

    def verify(self) -> None:
        for file in self.checksums:
            self._verify(file)

    def load(self) -> "Bundle":
        from gpufraud.model.bundle import Bundle

        self.verify()
        try:
            key = find_key(self.key_fingerprint, self.name) if self.key_fingerprint else None
            return Bundle.load(self.path, key)
        except InputError as error:
            raise InputError(f"{self.ref}: {error}") from None
        except Exception as error:  # an imported file may be wrong in any way
            raise _damaged(self.ref, f"its files are no bundle ({error!r:.200})") from None

    def _verify(self, file: str) -> None:
        if not (self.path / file).is_file():
            raise _damaged(self.ref, f"{file} is missing")
        if _checksum(self.path / file) != self.checksums.get(file):
            raise _damaged(self.ref, f"{file} does not match its checksum")


def seal(folder: Path, name: str, number: int, key_fingerprint: str | None) -> None:
    """Record whose files these are, and their checksums."""
    checksums = {file.name: _checksum(file) for file in sorted(folder.iterdir())}
    document = {"format": FORMAT, "name": name, "number": number, "sha256": checksums}
    document["key_fingerprint"] = key_fingerprint
    (folder / SEAL).write_text(json.dumps(document, indent=1))


def _read_seal(folder: Path, subject: str) -> dict[str, Any]:
    try:
        document = json.loads((folder / SEAL).read_bytes())
    except FileNotFoundError:
        raise _damaged(subject, f"{SEAL} is missing") from None
    except (OSError, ValueError, RecursionError):
        document = None
    match document:
        case {"format": int(found)} if found > FORMAT:
            raise InputError(
                f"{subject} has format {found} and this gpufraud reads up to {FORMAT}; "
                "upgrade gpufraud"
            )
        case {"format": int(), "name": str(name), "number": int(number), "sha256": dict(files)} if (
            re.fullmatch(NAME, name)
            and type(number) is int
            and 0 < number <= _LARGEST_NUMBER
            and all(re.fullmatch(_FILE_NAME, file) for file in files)
        ):
            return document
    raise _damaged(subject, f"{SEAL} cannot be read")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damaged(subject: str, cause: str) -> InputError:
    return InputError(f"{subject} is damaged: {cause}; import a good copy, or use another version")
