"""One version's index of the log: segments on disk that workers share, and each worker's tail.

The log is the truth, and an index can always be built from it again. `rows` says which
transactions a stretch of the log holds, `segments` stores the result, `folder` keeps a host's
segments up to date and few, and `tail` adds the latest blocks one row at a time.
"""
