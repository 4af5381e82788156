"""Whether live callers send the fields that a new version reads."""

from gpufraud.data.io.raw import loose
from gpufraud.data.schema import Schema
from gpufraud.model.parsing import mandatory_fields
from gpufraud.registry.usage import SentFields


def unsent_fields(candidate: Schema, production: Schema, sent: SentFields | None) -> list[str]:
    """The fields for which the candidate would refuse some calls, or that it would never see.

    Those that production treats alike are no reason to keep production.
    """
    if sent is None:
        return []
    always, ever = (set(map(loose, names)) for names in (sent.always, sent.ever))
    needed = mandatory_fields(candidate) - mandatory_fields(production)
    read = candidate.columns.keys() - production.columns.keys()
    return sorted(
        {name for name in needed if loose(name) not in always}
        | {name for name in read if loose(name) not in ever}
    )
