"""What the live state's benchmarks share: dense traffic, and a caller that notes its waits."""

import http.client
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import orjson
import pandas as pd
import psutil
from servers import as_requests

COPIES = 16


class DenseTraffic:
    """The data set's rows without end, as if it had 16 times its cards in the same period."""

    def __init__(self, rows, bundle):
        self._rows, self._schema = rows, bundle.schema
        self._start, featurizer = int(bundle.log.time[-1]) + 1_000_000, bundle.featurizer
        self._step = (self._start - int(bundle.log.time[0])) / len(bundle.log) / COPIES
        keys = featurizer.sources(feature.by[0] for feature in featurizer.history_features)
        self._keys = [key for key in keys if pd.api.types.is_integer_dtype(rows[key])]
        self.logged = sorted(featurizer.sources([*featurizer.logged[0], *featurizer.logged[1]]))
        self.used = 0

    def take(self, count, columns=None):
        schema, serial = self._schema, np.arange(self.used, self.used + count)
        rows = self._rows[columns] if columns else self._rows.drop(columns=schema.label)
        rows = rows.iloc[serial % len(rows)].reset_index(drop=True)
        seconds = (self._start + (serial * self._step).astype(np.int64)) // 1_000_000
        times = seconds if schema.clock.unit else pd.to_datetime(seconds, unit="s")
        keys = {key: rows[key] + serial % COPIES * 10**6 for key in self._keys}
        self.used += count
        return rows.assign(**{schema.id: serial + 10**9, schema.time[0]: times}, **keys)

    def export(self, count):
        """With the labels, and only the columns that history keeps."""
        return self.take(count, [*self.logged, self._schema.label])

    def bodies(self, calls, rows_each=1):
        rows = as_requests(self.take(calls * rows_each))
        starts = range(0, len(rows), rows_each)
        return [orjson.dumps({"transactions": rows[at : at + rows_each]}) for at in starts]


def post(connection, body):
    connection.request("POST", "/score", body)
    answer = connection.getresponse()
    return answer.status, answer.read()


def connect(url):
    return http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)


class Caller:
    """Sends a payment every 5 ms, again until it is answered, and keeps its longest wait."""

    def __init__(self, url, bodies):
        self._url, self._bodies, self.longest, self.last = url, iter(bodies), 0.0, b""

    @contextmanager
    def calling(self):
        self.longest, stop = 0.0, threading.Event()
        thread = threading.Thread(target=self._call, args=(stop,))
        thread.start()
        try:
            time.sleep(0.3)
            yield
            time.sleep(1)  # workers switch to new segments just after
        finally:
            stop.set()
            thread.join()

    def _call(self, stop):
        connection = connect(self._url)
        while not stop.wait(0.005):
            body, began = next(self._bodies), time.perf_counter()
            while (answer := post(connection, body))[0] != 200 and not stop.is_set():
                time.sleep(0.002)
            self.longest, self.last = max(self.longest, time.perf_counter() - began), answer[1]


def workers_of(url):
    """The processes that listen on the service's port, but for the one that starts them."""
    port = urlsplit(url).port
    family = psutil.Process().children(recursive=True)
    listening = [p for p in family if any(c.laddr.port == port for c in _connections(p))]
    return [own for own in listening if not set(own.children()).intersection(listening)]


def _connections(process):
    try:
        return process.net_connections()
    except psutil.Error:
        return []


@contextmanager
def peak_memory(process):
    """Gives a list whose one item becomes the peak private memory, in GB. Mapped files are not."""
    peak, stop = [0.0], threading.Event()

    def watch():
        while not stop.wait(0.05):
            memory = process.memory_info()
            peak[0] = max(peak[0], (memory.rss - memory.shared) / 1e9)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        stop.set()
        thread.join()


def wait_until_warm(process):
    """A new worker reads its index into memory. Returns how long that went on."""
    began, read = time.perf_counter(), -1e9
    while (now := process.io_counters().read_bytes) > read + 1e6:
        read = now
        time.sleep(0.5)
    return time.perf_counter() - began - 0.5


def command(*arguments):
    words = [sys.executable, "-m", "gpufraud", *map(str, arguments)]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
