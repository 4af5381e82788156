"""How the averaged models differ. They make different mistakes, so their mean makes fewer."""

from dataclasses import dataclass
from typing import Any

DEEPEST, SHALLOWEST = 10, 3
COLUMNS_WITHOUT_HISTORY = 0.6  # the least `colsample_bytree` of a member that has few features left


@dataclass(frozen=True)
class Variation:
    levels: int  # added to the recipe's depth
    shrinkage: float  # a factor for its `reg_lambda`
    # Splits on any set of a category's values fit better than splits on their rank, and overfit
    # more. A small test cannot tell which wins, and their mean is as good as either.
    splits_sets: bool = False
    # Among many history features, few frauds leave the row's own columns half learnt.
    has_history: bool = True

    def applied(self, settings: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
        """The recipe's settings, varied where the user has not `fixed` them."""
        settings = dict(settings)
        if not {"max_depth", "reg_lambda", "lambda"} & set(fixed):
            depth = settings["max_depth"]
            settings["max_depth"] = max(SHALLOWEST, min(depth + self.levels, max(depth, DEEPEST)))
            settings["reg_lambda"] *= self.shrinkage
        if not self.has_history and "colsample_bytree" not in fixed:
            share = settings.get("colsample_bytree", 1)
            settings["colsample_bytree"] = max(share, COLUMNS_WITHOUT_HISTORY)
        return settings


def variation(member: int, frauds_are_few: bool) -> Variation:
    """`Alignment` compares odd and even members apart, so each half gets every depth."""
    turn, place = divmod(member, 4)
    levels, shrinkage = ((0, 1), (1, 1.5), (-2, 1), (2, 2))[place := place ^ (turn % 2)]
    return Variation(levels, shrinkage, member % 2 == 1, not (frauds_are_few and place == 3))
