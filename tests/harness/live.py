"""The test site in real server processes, and clients for it."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from .programs import program
from .servers import Server, eventually, free_port

ROOT = Path(__file__).resolve().parents[2]
SERVERS = ["gunicorn", "uvicorn"]


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes
    seconds: float


class Web(Server):
    def get(self, path, headers=None, method="GET", body=None, source="127.0.0.1"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, 30, (source, 0))
        started = time.monotonic()
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            assert response.status != 500, self.output
            return Answer(response.status, response.headers, response.read(), time.monotonic() - started)
        finally:
            connection.close()

    def burst(self, path, count, threads=32, **options):
        with ThreadPoolExecutor(threads) as pool:
            return Counter(pool.map(lambda _: self.get(path, **options).status, range(count)))

    def passes(self, path, count, status=200, **options):
        """How many of a burst get the view's own `status`. The rest must be refused with 429."""
        found = self.burst(path, count, **options)
        assert set(found) <= {status, 429}, found
        return found[status]

    @property
    def address(self):
        return f"http://127.0.0.1:{self.port}"


class Site:
    prelude = "from ratelimit_app import api, models\nfrom tests.site.models import Member\n"

    def __init__(self, folder, stack, **settings):
        self.folder, self.stack = folder, stack
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(folder / "db.sqlite3")}
        self.settings = {"DATABASES": {"default": database}, "MARKS": str(folder / "marks"), **settings}
        self.extra_env = {}

    @property
    def env(self):
        own = {"DJANGO_SETTINGS_MODULE": "tests.site.settings", "SITE_SETTINGS": json.dumps(self.settings)}
        return {**os.environ, **own, "PYTHONPATH": f"{ROOT}{os.pathsep}{self.folder}", **self.extra_env}

    def manage(self, *arguments, check=True):
        command = [sys.executable, "-m", "django", *map(str, arguments)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        assert not check or done.returncode == 0, done.stderr
        return done.stdout if check else done

    def run(self, code):
        return self.manage("shell", "-v0", "-c", self.prelude + dedent(code))

    def policies(self, toml):
        (self.folder / "policies.toml").write_text(dedent(toml))
        self.manage("ratelimit_import", self.folder / "policies.toml", "--skip-checks")

    def report(self, by="policy"):
        rows = json.loads(self.manage("ratelimit_report", "--by", by, "--format", "json", "--skip-checks"))
        return {row[by]: row for row in rows}

    def marks(self):
        path = self.folder / "marks"
        return path.read_text().splitlines() if path.exists() else []

    def serve(
        self, kind="gunicorn", workers=2, *options, until_answers=True, app="tests.site.asgi:application"
    ):
        port = free_port()
        arguments = {
            "gunicorn": f"tests.site.wsgi -b 127.0.0.1:{port} --threads 8 --no-control-socket",
            "uvicorn": f"{app} --port {port} --no-access-log --no-proxy-headers",
        }[kind]
        command = [sys.executable, "-m", kind, *arguments.split(), "--workers", str(workers), *options]
        web = self.stack.enter_context(Web(command, port, env=self.env, cwd=self.folder))
        web.pids = set()

        def every_worker_answers():
            with ThreadPoolExecutor(8) as pool:
                web.pids.update(pool.map(lambda _: web.get("/pid/").body.decode(), range(16)))
            return len(web.pids) >= workers

        if until_answers:
            eventually(every_worker_answers, 60)
        return web

    def celery(self, *arguments):
        server = Server(
            [sys.executable, "-m", "celery", "-A", "tests.site.celery", *arguments],
            env=self.env,
            cwd=self.folder,
        )
        server.is_ready = lambda: "ready." in server.output or "beat: Starting" in server.output
        return self.stack.enter_context(server)


def open_request(web, path):
    connection = socket.create_connection(("127.0.0.1", web.port))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
    return connection


def start_nginx(stack, folder, location, before=""):
    """`before` goes in the http block, and `location` in the server's."""
    port = free_port()
    folder.mkdir(exist_ok=True)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {folder};" for kind in kinds)} {before}
            server {{ listen 127.0.0.1:{port}; {location} }}
        }}
    """)
    return stack.enter_context(Web([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], port))
