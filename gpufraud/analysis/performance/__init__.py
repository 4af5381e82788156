"""The pages of `evaluate` and `backtest`."""
