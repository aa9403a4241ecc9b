"""The servers that jobs need, each started when it is first asked for."""

import json
import os
import socket
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import cached_property

from tests.harness.servers import MariaDB, PostgreSQL, Redis, start_cluster

LATENCY_SECONDS = 0.001


class Services(ExitStack):
    """Leaving its block stops them all."""

    @cached_property
    def redis(self):
        return self.enter_context(Redis("--databases", 64))

    @cached_property
    def postgresql(self):
        return self.enter_context(PostgreSQL("-N", "300"))

    @cached_property
    def mariadb(self):
        return self.enter_context(MariaDB())

    @cached_property
    def cluster_url(self):
        _nodes, url = start_cluster(self)
        return url

    @cached_property
    def distant_port(self):
        """It leads to Redis, and holds each command back."""
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        _in_thread(_accept, listener, self.redis.port)
        return listener.getsockname()[1]

    def environment(self, job, number, checkout=None):
        """For a process that runs the job, with a Redis database and an SQL database of its own."""
        port = self.distant_port if job.is_distant else self.redis.port
        servers = {
            "redis": f"redis://127.0.0.1:{port}/{number}",
            "database": (self.mariadb if job.store == "mariadb" else self.postgresql).new_database(),
            "embedded": f"sqlite://{self.redis.folder}/{time.monotonic_ns()}.sqlite3",
        }
        if job.store == "cluster":
            servers["cluster"] = self.cluster_url
        if checkout:
            servers["checkout"] = checkout
        return {**os.environ, "BENCHMARK_JOB": json.dumps(asdict(replace(job, servers=servers)))}


def _in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _accept(listener, port):
    with suppress(OSError):
        while True:
            client, _address = listener.accept()
            server = socket.create_connection(("127.0.0.1", port))
            _in_thread(_relay, client, server, LATENCY_SECONDS)
            _in_thread(_relay, server, client, 0)


def _relay(source, target, delay):
    with suppress(OSError), target:
        while data := source.recv(65536):
            if delay:
                time.sleep(delay)
            target.sendall(data)
