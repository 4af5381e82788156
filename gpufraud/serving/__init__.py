"""The online service.

`state` keeps a durable, ordered log of served rows, and an index of it. `scorer` answers requests
from that index, `maintenance` does everything that can wait, and `http` and `service` put both in
BentoML. `monitoring` reports on what was served.
"""
