"""Finding the programs that tests run. `make programs` installs them."""

import os
import shutil
from pathlib import Path

import pytest

IS_ROOT = os.geteuid() == 0


def program(name):
    postgres = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([*postgres, os.environ["PATH"], "/usr/sbin"]))
    if not found:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{name} is missing; `sudo make programs` installs it on Debian or Ubuntu.")
    return found
