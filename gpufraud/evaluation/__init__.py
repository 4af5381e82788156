"""How good scores are: metrics, intervals, thresholds, money and the promotion gate."""
