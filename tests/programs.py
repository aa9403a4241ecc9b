"""Finding, or installing, the programs that tests run."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

PACKAGES = {
    "redis-server": "redis-server",
    "redis-cli": "redis-tools",
    "initdb": "postgresql",
    "postgres": "postgresql",
    "mariadbd": "mariadb-server",
    "mariadb-install-db": "mariadb-server",
    "chromium": "chromium",
    "nginx": "nginx-light",
    "openssl": "openssl",
    "git": "git",
    "wrk": "wrk",
}
IS_ROOT = os.geteuid() == 0


def find(name):
    postgres = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    return shutil.which(name, path=os.pathsep.join([*postgres, os.environ["PATH"], "/usr/sbin"]))


@cache
def install(package):
    if IS_ROOT and shutil.which("apt-get"):
        quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "update", "-qq"], env=quiet)
        subprocess.run(["apt-get", "install", "-y", "-qq", "--no-install-recommends", package], env=quiet)


def program(name):
    if not find(name):
        install(PACKAGES[name])
    if not find(name):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{name} is missing: sudo apt-get install {PACKAGES[name]}")
    return find(name)
