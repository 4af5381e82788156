"""History features.

The `log` of events is the only stored state. `statistics` defines each feature once, against
timelines; `batch` lays those out as sorted arrays for many rows, and `live` extends the same
arrays for the service, by `live_steps` that `live_programs` compiles from the statistics.
"""
