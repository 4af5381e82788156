"""History features.

The `log` of events is the only stored state. `statistics` defines each feature once, against
timelines; `batch` lays those out as sorted arrays for many rows, and `live` extends the same
arrays one row at a time for the service.
"""
