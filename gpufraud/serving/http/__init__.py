"""The HTTP layer.

`middleware` checks `access`, and hands each of the `routes` to the process's `worker`. `openapi`
describes them. `supervisor` looks after the workers, and `bentoml_internals` has all that we use of
BentoML's private names.
"""
