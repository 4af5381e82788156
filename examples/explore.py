# %% [markdown]
# From a frame to a model. Run this as a script, or open it as a notebook in Jupyter (with Jupytext)
# or VS Code. There, end a cell with `profile`, `leaderboard` or `run` to see its page.

# %%
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score

import gpufraud
from gpufraud.data.simulate import simulate_handbook

columns = ["TRANSACTION_ID", "TX_DATETIME", "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT", "TX_FRAUD"]
payments = simulate_handbook(days=60, customers=100, terminals=200).to_pandas()[columns]
roles = {"label": "TX_FRAUD", "entity": ["CUSTOMER_ID", "TERMINAL_ID"], "label_delay": "7d"}

# %% Look at the data.
profile = gpufraud.profile(payments, **roles)
print(*profile.findings, sep="\n")

# %% Compare untuned models.
leaderboard = gpufraud.compare(payments, budget="5s", **roles)
print(leaderboard)

# %% Tune and register XGBoost.
run = gpufraud.tune(payments, name="example", trials=2, **roles)
print(f"{run.model}: AUC {run.holdout['roc_auc']:.3f} on the holdout; see {run.report}")

# %% Or take the features alone, for a model of your own.
features = gpufraud.build_features(payments, **roles).drop(columns="TRANSACTION_ID")
early = payments["TX_DATETIME"] < payments["TX_DATETIME"].quantile(0.8)
own = HistGradientBoostingClassifier().fit(features[early], payments["TX_FRAUD"][early])
scores = own.predict_proba(features[~early])[:, 1]
precision = average_precision_score(payments["TX_FRAUD"][~early], scores)
print(f"Your own model: average precision {precision:.3f}")
