"""What raised a score, grouped by what it is about. Files and the service both explain here."""

import math
from typing import Any

import numpy as np

from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer
from gpufraud.model.bundle import Bundle
from gpufraud.model.wording import sentence, subject

MOST_REASONS = 3


def unseen_values(featurizer: Featurizer) -> np.ndarray:
    """For each feature, the value that marks a category as unseen in training; else NaN."""

    def unseen(feature: Feature) -> float:
        marks = feature.kind == "fitted" and feature.stat in ("code", "frequency")
        return featurizer.lookups[feature.by].values[feature.name][1] if marks else math.nan

    return np.array([unseen(feature) for feature in featurizer.features], np.float32)


class Explainer:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._features = bundle, bundle.featurizer.features
        self._unseen = unseen_values(bundle.featurizer)
        subjects = [subject(feature, bundle) for feature in self._features]
        self._subjects, self._subject_of = np.unique(subjects, return_inverse=True)

    def reasons(self, features: np.ndarray) -> list[dict[str, Any]]:
        """The subjects that added most, each told by its weightiest feature.

        A `contribution` is the whole subject's, in log odds.
        """
        contributions = self._bundle.trees.contributions(features) * self._bundle.policy.slope
        totals, reasons = np.bincount(self._subject_of, contributions), []
        for group in np.argsort(-totals, kind="stable")[:MOST_REASONS].tolist():
            if totals[group] <= 0:
                break
            place = int(np.where(self._subject_of == group, contributions, 0).argmax())
            feature, value = self._features[place], features[place]
            reasons.append(
                {
                    "about": str(self._subjects[group]),
                    "text": sentence(
                        feature, float(value), value == self._unseen[place], self._bundle
                    ),
                    "feature": feature.name,
                    "contribution": round(float(totals[group]), 4),
                }
            )
        return reasons
