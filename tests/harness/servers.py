"""Real servers on free loopback ports. Each is ended by its own process id."""

import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psycopg
import pymysql
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .programs import IS_ROOT, program

# Below the range that outgoing connections draw from, so that none takes a port before its server does.
_ports = itertools.cycle(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_ports))):
            return port


def eventually(check, seconds=20, pause=0.02):
    """For other processes, which an injected clock does not reach. Returns how long it took."""
    started = time.monotonic()
    while not check():
        assert time.monotonic() - started < seconds, f"still false after {seconds} s"
        time.sleep(pause)
    return time.monotonic() - started


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self, command=None, port=None, **popen):
        self.port = port or free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="ratelimit-"))
        self.command, self.popen, self.process = command, popen, None

    def start(self):
        with (self.folder / "output").open("a") as output:
            self.process = subprocess.Popen(
                self.command, stdout=output, stderr=output, start_new_session=True, **self.popen
            )
        eventually(lambda: self.process.poll() is not None or self.is_ready(), 60)
        assert self.process.poll() is None, self.output
        return self

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(30)

    def kill(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class Redis(Server):
    def __init__(self, *options, name="redis-server"):
        super().__init__()
        fixed = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", "", "--dir", str(self.folder)]
        self.command = [os.environ.get("REDIS_SERVER") or program(name), *fixed, *map(str, options)]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 1))

    def calls(self, command):
        return self.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


class Sentinel(Server):
    def __init__(self, primary):
        super().__init__()
        (self.folder / "conf").write_text(
            f"port {self.port}\nbind 127.0.0.1\ndir {self.folder}\n"
            f"sentinel monitor main 127.0.0.1 {primary.port} 1\n"
            "sentinel down-after-milliseconds main 500\nsentinel failover-timeout main 2000\n"
        )
        self.command = [primary.command[0], str(self.folder / "conf"), "--sentinel"]
        self.client = redis.Redis("127.0.0.1", self.port)


def start_cluster(stack):
    """Three primaries."""
    options = ["--cluster-enabled", "yes", "--cluster-require-full-coverage", "no"]
    nodes = [stack.enter_context(Redis(*options, "--cluster-port", free_port())) for _ in range(3)]
    addresses = [f"127.0.0.1:{node.port}" for node in nodes]
    create = [program("redis-cli"), "--cluster", "create", *addresses, "--cluster-yes"]
    subprocess.run(create, check=True, capture_output=True)
    eventually(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
    return nodes, f"redis+cluster://{','.join(addresses)}"


class PostgreSQL(Server):
    stop_signal = signal.SIGINT

    def __init__(self, *options):
        super().__init__(cwd="/", **({"user": "nobody"} if IS_ROOT else {}))  # It refuses to run as root.
        if IS_ROOT:
            shutil.chown(self.folder, "nobody")
        data = str(self.folder / "data")
        create = [program("initdb"), "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **self.popen)
        self.command = [program("postgres"), "-D", data, "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        self.command += options or ["-F", "-N", "300"]
        self.settings = {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "postgres",
            "USER": "postgres",
            "HOST": "127.0.0.1",
            "PORT": self.port,
        }

    def connect(self, name="postgres"):
        return psycopg.connect(
            host="127.0.0.1", port=self.port, user="postgres", dbname=name, autocommit=True
        )

    def is_ready(self):
        with suppress(psycopg.OperationalError), self.connect():
            return True
        return False

    def new_database(self):
        name = f"site_{time.monotonic_ns()}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.settings | {"NAME": name}

    def __exit__(self, *error):
        if self.process.poll() is None:
            self.stop()  # Its children have sessions of their own.
        super().__exit__(*error)


class MariaDB(Server):
    def __init__(self):
        super().__init__()
        common = ["--no-defaults", f"--datadir={self.folder}/data", *(["--user=root"] if IS_ROOT else [])]
        create = [program("mariadb-install-db"), *common, "--auth-root-authentication-method=normal"]
        subprocess.run(create, check=True, capture_output=True)
        self.command = [
            program("mariadbd"),
            *common,
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            f"--socket={self.folder}/socket",
            "--character-set-server=utf8mb4",
            "--innodb-flush-log-at-trx-commit=0",
        ]
        self.settings = {
            "ENGINE": "django.db.backends.mysql",
            "NAME": "test",
            "USER": "root",
            "HOST": "127.0.0.1",
            "PORT": self.port,
        }

    def new_database(self):
        name = f"site_{time.monotonic_ns()}"
        with pymysql.connect(host="127.0.0.1", port=self.port, user="root") as connection:
            connection.cursor().execute(f"CREATE DATABASE {name}")
        return self.settings | {"NAME": name}


class PgBouncer(Server):
    """In transaction mode, with fewer server connections than it has clients."""

    def __init__(self, postgres):
        super().__init__(cwd="/", **({"user": "nobody"} if IS_ROOT else {}))
        self.folder.chmod(0o755)
        (self.folder / "conf").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 8\n"
        )
        self.command = [program("pgbouncer"), str(self.folder / "conf")]


def start_lone_cluster(stack):
    """One node that holds every slot, as a managed cluster behind one address appears."""
    node = stack.enter_context(Redis("--cluster-enabled", "yes", "--cluster-port", free_port()))
    node.client.execute_command("CLUSTER ADDSLOTSRANGE 0 16383")
    eventually(lambda: node.client.cluster("info")["cluster_state"] == "ok")
    return node


def start_replicated(stack):
    primary = stack.enter_context(Redis("--repl-diskless-sync-delay", 0))
    replica = stack.enter_context(Redis("--replicaof", "127.0.0.1", primary.port))
    eventually(lambda: replica.client.info()["master_link_status"] == "up")
    sentinel = stack.enter_context(Sentinel(primary))
    eventually(
        lambda: any(one["master-link-status"] == "ok" for one in sentinel.client.sentinel_slaves("main"))
    )
    return primary, replica, sentinel


# How to break a Redis, and how to mend it.
FAULTS = {
    "killed": (Redis.kill, Redis.start),
    "frozen": (Redis.freeze, Redis.thaw),
    "full": (lambda r: r.client.config_set("maxmemory", 1), lambda r: r.client.config_set("maxmemory", 0)),
    "read-only": (
        lambda r: r.client.replicaof("127.0.0.1", free_port()),
        lambda r: r.client.replicaof("no", "one"),
    ),
}
