"""The online service.

`state` keeps a durable, ordered log of served rows, and an index of it. `scorer` answers requests
from that index and `recorder` writes them, `maintenance` does everything that can wait, and `http`
and `service` put these in BentoML. `monitoring` reports on what was served.
"""
