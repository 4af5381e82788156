"""Find the column that says which transactions were declined. Those have no outcome: trained on
as legitimate, they would teach the model that card testing is fine."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.infer.names import PAYMENT, as_setting, mentions, words
from gpufraud.data.io.raw import Raw
from gpufraud.data.values import Level, is_declined, parse_label, plain_word
from gpufraud.errors import InputError

MOST_STATUSES = 30
_DECLINED = r"declin\w+|blocked|reject\w+|refus\w+|denied|abgelehnt|rechazad[ao]|do not honou?r"
_FAILED = r"fail\w*|error|unsuccessful|insufficient funds|not authori[sz]ed"
_ACCEPTED = (
    r"succe\w+|approv\w+|authori[sz]ed|accepted|captured|settled|paid|completed?|posted|cleared"
    r"|genehmigt|aprobad[ao]"
)
_STATUS = rf"({PAYMENT}|(auth|authori[sz]ation|final) )?(status|state|outcome|result|decision)"
_RESPONSE = r"((auth\w*|iso|issuer) )?resp(onse)? ?code"
# The status of something else, or of another transaction.
_OF_OTHERS = (
    r"prev\w*|prior|last|past|kyc|aml|account|card|customer|user|merchant|3 ?ds\w*|secure|avs"
    r"|cv[cv]2?|otp|pin|verif\w+|check|review|claim|dispute|refund|loan|application|login"
    r"|vendor|rules?|consent|cookies?|terms|marketing|newsletter|offer|e ?mail|sms|captcha"
    r"|document|identity|authenticat\w+|three ?ds|address"
)


def find_declines(
    raw: Raw, sample: Raw, config: Config, reported: Callable[[], np.ndarray] | None = None
) -> tuple[str | None, list[str]]:
    """The column, and its values that mean declined. An empty `declined` says there is none.

    `reported` marks the rows that a labels file calls frauds.
    """
    if config.declined == "" or (config.declined and config.declined_values):
        return config.declined, config.declined_values
    names = [config.declined] if config.declined else raw.names
    names = [n for n in names if raw.find(n) and n not in (*config.ignore, *config.keep)]
    if not config.declined:
        names = [name for name in names if not mentions(name, _OF_OTHERS)]
    found = {name: values for name in names if (values := _declines(raw, sample, name, config))}
    if found and not config.declined:
        fraud = _labelled_frauds(raw, config) | (reported() if reported else False)
        found = {
            name: values
            for name, values in found.items()
            if name == config.label or not _are_judged(raw, name, values, fraud)
        }
    if not found:
        return config.declined, config.declined_values
    counts = {name: sum(values.values()) for name, values in found.items()}
    named = [name for name in found if re.fullmatch(_STATUS, words(name))]
    name, *others = sorted(named or found, key=lambda name: (-counts[name], words(name)))
    if others and not named and counts[others[0]] != counts[name]:
        raise InputError(
            f"{raw.origin}: {name!r} or {others[0]!r} could say which transactions were declined; "
            f"say which with {as_setting('declined', name)}, or --set declined='' for neither"
        )
    return name, config.declined_values or sorted(map(str, found[name]))


def _declines(raw: Raw, sample: Raw, name: str, config: Config) -> dict[Level, int]:
    """The column's values that mean declined, with their counts."""
    said, is_given = words(name), name == config.declined
    is_flag = re.fullmatch(rf"(is |was )?({_DECLINED}|{_ACCEPTED})( flag)?", said)
    is_coded = is_flag or re.fullmatch(_RESPONSE, said)
    if columns.is_numeric(raw.table[name]) and not is_coded:
        return {}
    texts = columns.first_texts(sample.table[name], MOST_STATUSES + 1)
    is_telling = is_coded or is_given or any(mentions(text, _ACCEPTED) for text in texts)
    if not is_telling or len(texts) > MOST_STATUSES:
        return {}
    counts = Counter[Level]()
    for entry in raw.table[name].drop_null().value_counts().to_pylist():
        counts[plain_word(entry["values"])] += entry["counts"]
    counts.pop(None, None)
    if is_flag:
        means_declined = mentions(name, _DECLINED)
        return {v: n for v, n in counts.items() if is_declined(v) == means_declined}
    if is_coded and counts and counts.most_common(1)[0][0] in (0, "00", "000"):
        return dict(counts.most_common()[1:])
    # Alone, "failed" may be said of any check.
    is_status = (
        is_given or re.fullmatch(_STATUS, said) or any(mentions(t, _DECLINED) for t in texts)
    )
    pattern = f"{_DECLINED}|{_FAILED}" if is_status else _DECLINED
    frauds = set(map(plain_word, config.fraud_values)) if name == config.label else set()
    return {
        value: count
        for value, count in counts.items()
        if (mentions(str(value), pattern) or (is_given and is_declined(value)))
        and value not in frauds
    }


def _labelled_frauds(raw: Raw, config: Config) -> np.ndarray:
    if not config.label:
        return np.zeros(len(raw.table), bool)

    def is_fraud(value: object) -> bool:
        try:
            return parse_label(value, config.fraud_values, config.unknown_values) == 1
        except ValueError:  # reading the labels will say so
            return False

    return columns.parse_each(raw, config.label, is_fraud, bool)


def _are_judged(raw: Raw, name: str, values: dict[Level, int], fraud: np.ndarray) -> bool:
    """Where declined rows are labelled as frauds like the others, someone knew their outcome."""
    declined = columns.parse_each(raw, name, lambda value: plain_word(value) in values, bool)
    return bool(declined.all() or 2 * fraud[declined].mean() > fraud[~declined].mean())
