"""How good scores are: metrics, intervals, thresholds, money and the promotion gate.

Start with `figures`, which measures scores on `Outcomes`.
"""
