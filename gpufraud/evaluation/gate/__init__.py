"""The promotion gate: may a version take production's place?

`stored` and `scoring` find both versions' scores of rows that neither was trained on. `comparison`
sets their ranking and their `decisions` side by side, `fields` checks what live callers send, and
`verdict` says what stands in the way.
"""
