"""The service on Redis behind a millisecond of delay: throughput, a killed worker, a failover.

It starts a primary, a replica and a proxy on loopback. The proxy stands for the network, and for
the address that a managed service moves to the new primary.
"""

import argparse
import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import orjson
import redis
from common import report
from latency import wrk
from servers import add_arguments, as_requests, chosen_model, read_rows, scratch_folder, serving
from state_kit import Caller, DenseTraffic, workers_of

import gpufraud
from gpufraud.serving.versions import resolve

DELAY_SECONDS, CALLERS, SECONDS = 0.001, 64, 5


class Proxy:
    def __init__(self, port):
        self._port, self._open = port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def move_to(self, port):
        self._port, old, self._open = port, self._open, []
        for own in old:
            with suppress(OSError):
                own.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while True:
            ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
            self._open += ends
            for way in (*ends, DELAY_SECONDS), (*ends[::-1], 0):
                way[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._carry, args=way, daemon=True).start()

    @staticmethod
    def _carry(source, target, delay):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                time.sleep(delay)
                target.sendall(data)


@contextmanager
def redis_server(folder, *options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (folder := folder / str(port)).mkdir()
    own = "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--repl-diskless-sync-delay", 0
    words = ["redis-server", *map(str, (*own, "--save", "", "--appendonly", "yes", *options))]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        try:
            time.sleep(0.5)
            yield port, redis.Redis(port=port, host="127.0.0.1")
        finally:
            process.kill()


def cpu_seconds(server):
    return sum(sum(worker.cpu_times()[:2]) for worker in workers_of(server.url))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    with scratch_folder() as folder, ExitStack() as stack:
        served = resolve(chosen_model(arguments, arguments.data, folder))
        traffic = DenseTraffic(read_rows(arguments.data_set, arguments.data), served.bundle)
        port, primary = stack.enter_context(redis_server(folder))
        replica_port, replica = stack.enter_context(
            redis_server(folder, "--replicaof", "127.0.0.1", port)
        )
        os.environ["GPUFRAUD_STATE"] = (proxy := Proxy(port)).url

        def service(workers):
            first = orjson.loads(traffic.bodies(1)[0])
            words = "gpufraud", "serve", served.ref, "--workers", workers
            return serving(*words, first_request=first)

        def load(server, callers, seconds=SECONDS):
            return wrk(
                server.url, as_requests(traffic.take(seconds * 6000)), seconds, callers, folder
            )

        for workers in arguments.workers:
            with service(workers) as server:
                time.sleep(2 * (workers > 1))  # until all have started
                report(f"{workers} workers, one caller", **load(server, 1, seconds=2))
                before, found = cpu_seconds(server), load(server, CALLERS)
                each = (cpu_seconds(server) - before) / (found["requests/s"] * SECONDS) * 1000
                report(f"{workers} workers, {CALLERS} callers", **found, **{"CPU ms each": each})
        answers = len(gpufraud.decisions(served.ref))
        report("the server's memory", **{"bytes a row": primary.info()["used_memory"] / answers})

        with service(1) as one, service(1) as other:
            callers = [Caller(own.url, traffic.bodies(3000)) for own in (one, other)]
            with callers[0].calling(), callers[1].calling():
                replica.replicaof("no", "one")
                time.sleep(0.2)  # it misses these
                proxy.move_to(replica_port)
            longest = max(caller.longest for caller in callers) * 1000
            found = gpufraud.monitor(served.ref)
            lost = max(loss["writes"] for loss in found["losses"])
            different = found["batch"]["different"]
            report("failover", **{"longest ms": longest, "lost": lost, "unlike batch": different})

            bodies = as_requests(traffic.take(12_000))
            with callers[0].calling():
                threading.Timer(0.5, workers_of(other.url)[0].kill).start()
                with suppress(SystemExit):  # its own callers see errors
                    wrk(other.url, bodies, 1, 4, folder)
            report("a killed worker", **{"others' longest ms": callers[0].longest * 1000})


if __name__ == "__main__":
    main()
