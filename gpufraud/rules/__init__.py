"""Rules and lists: conditions on a payment that override the model's decision.

`language` parses a rule, `rule_set` evaluates rules for one version, and `inputs` gives it one
payment's columns or a table's. Where rules are kept is the business of `serving.rules`.
"""
