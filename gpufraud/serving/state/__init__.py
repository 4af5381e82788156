"""Live history: the stored log of served rows, and the index that workers read.

`stores` keeps the log's blocks and `records` says what they hold. `index` is one version's view of
it, which `follower` keeps level with the log. `failover` writes lost blocks again, `ingest` loads
files, `live_log` gives the history to batch code, and `retention` keeps the log small.
"""
