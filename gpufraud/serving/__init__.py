"""The online service.

A `store` is a durable, ordered log of `records` for one model name. `state` joins it with a
bundle's history, and each worker keeps an `index` of that in memory. The `desk` answers requests
from the index, `upkeep` does everything that can wait, and `http` and `service` put it in BentoML.
"""
