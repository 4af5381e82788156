"""Which XGBoost settings a model gets: folds, trials and the Optuna study."""
