"""The one table of models. cuML's class is used on a GPU where there is one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpufraud.engine import Engine, estimator_class
from gpufraud.training.boosting import QUICK

SEED = {"random_state": 0}
ALL_CORES = {"n_jobs": -1}


@dataclass(frozen=True)
class Estimator:
    name: str
    cpu: str  # a class's dotted name
    cuml: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    cpu_settings: Mapping[str, Any] = field(default_factory=dict)  # which cuML does not take
    scores_by: str = "predict_proba"
    needs: str = "scaled"  # rows that are "raw", "filled", or filled and "scaled"
    growth: float = 1.15  # fitting takes rows to this power
    overhead: float = 0.0  # the share of a small fit's time that does not grow with the rows
    most_rows: int | None = None  # for models whose scoring slows with every row learnt
    effort: float = 1.0  # its share of the budget

    def build(self, engine: Engine) -> Any:
        made = estimator_class(engine, self.cpu, self.cuml)
        settings = {**self.settings, **({} if library_of(made) == "cuml" else self.cpu_settings)}
        if library_of(made) == "xgboost":
            settings["device"] = engine.device
        return made(**settings)


def library_of(made: type) -> str:
    return made.__module__.partition(".")[0].replace("sklearn", "scikit-learn")


ISOLATION_FOREST = Estimator(
    "Isolation Forest",
    "sklearn.ensemble.IsolationForest",
    "ensemble.IsolationForest",
    {"n_estimators": 100, **SEED},
    scores_by="score_samples",
    needs="filled",
)
T_SNE = Estimator(
    "t-SNE", "sklearn.manifold.TSNE", "manifold.TSNE", {"max_iter": 400, "perplexity": 25, **SEED}
)
RANDOM_FOREST = Estimator(
    "Random forest",
    "sklearn.ensemble.RandomForestClassifier",
    "ensemble.RandomForestClassifier",
    {"n_estimators": 100, "max_depth": 16, "min_samples_leaf": 3, **SEED},
    ALL_CORES,
    needs="filled",
    effort=5,
)
LIGHTGBM = Estimator(
    "LightGBM",
    "lightgbm.LGBMClassifier",
    settings={"n_estimators": 300, "learning_rate": 0.05, "num_leaves": 48, "reg_lambda": 5.0}
    | {"colsample_bytree": 0.4, "verbose": -1, **SEED},
    needs="raw",
    growth=1.0,
    overhead=0.8,
    effort=5,
)
XGBOOST = Estimator(
    "XGBoost",
    "xgboost.XGBClassifier",
    settings={**QUICK, "n_estimators": 300, "learning_rate": 0.05, **SEED},
    needs="raw",
    growth=1.0,
    overhead=0.8,
    effort=5,
)
# Quick ones first: the time that they leave goes to the rest.
CLASSIFIERS = (
    Estimator(
        "Naive Bayes",
        "sklearn.naive_bayes.GaussianNB",
        "naive_bayes.GaussianNB",
        scores_by="predict_log_proba",  # its probabilities round to 0 and 1
    ),
    Estimator(
        "LDA",
        "sklearn.discriminant_analysis.LinearDiscriminantAnalysis",
        scores_by="decision_function",
    ),
    Estimator(
        "Logistic regression",
        "sklearn.linear_model.LogisticRegression",
        "linear_model.LogisticRegression",
        {"max_iter": 200},
        scores_by="decision_function",
    ),
    Estimator(
        "Decision tree",
        "sklearn.tree.DecisionTreeClassifier",
        settings={"max_depth": 10, "min_samples_leaf": 20, **SEED},
        needs="filled",
    ),
    ISOLATION_FOREST,
    Estimator(
        "k-nearest neighbours",
        "sklearn.neighbors.KNeighborsClassifier",
        "neighbors.KNeighborsClassifier",
        {"n_neighbors": 25, "algorithm": "brute"},
        most_rows=10_000,
    ),
    Estimator(
        "SVC",
        "sklearn.svm.SVC",
        "svm.SVC",
        {"class_weight": "balanced"},  # or the best margin is to call every row legitimate
        scores_by="decision_function",
        growth=2.2,
        most_rows=10_000,
    ),
    Estimator(
        "AdaBoost", "sklearn.ensemble.AdaBoostClassifier", settings=SEED, needs="filled", effort=2
    ),
    XGBOOST,
    LIGHTGBM,
    RANDOM_FOREST,
)
ENSEMBLE_MEMBERS = (XGBOOST, LIGHTGBM, RANDOM_FOREST)
