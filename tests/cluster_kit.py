"""A real Dask cluster of CPU workers, on loopback."""

from contextlib import contextmanager

from distributed import LocalCluster


@contextmanager
def local_cluster(workers=2, **options):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        scheduler_kwargs={"dashboard": False},
        **loopback,
        **options,
    ) as cluster:
        yield cluster
