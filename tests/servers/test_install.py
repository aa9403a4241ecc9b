"""The package as a new user gets it, with none of its extras."""

import os
import subprocess
import sys

import pytest

from tests.harness.calls import policy
from tests.harness.live import ROOT, Web
from tests.harness.programs import program
from tests.harness.servers import free_port

TWO_LINES = """
INSTALLED_APPS += ["ratelimit_app"]
MIDDLEWARE += ["ratelimit_app.middleware.RateLimitMiddleware"]
"""
PROJECTS_OWN_TESTS = """
from django.test import SimpleTestCase, TestCase
from ratelimit_app import testing

class Limits(testing.RateLimitTestMixin, TestCase):
    def test_once(self):
        testing.policies('policies.all = { paths = ["/*"], limits = [{ rate = "1/h" }] }')
        self.assertEqual([self.client.get("/x").status_code for _ in range(2)], [404, 429])
        testing.advance(3600)
        self.assertEqual(self.client.get("/x").status_code, 404)

    test_again = test_once

class Unaware(TestCase):
    def test_no_queries_and_no_leftover_policies(self):
        with self.assertNumQueries(0):
            self.assertEqual({self.client.get("/x").status_code for _ in range(9)}, {404})

class WithoutDatabase(SimpleTestCase):
    def test_requests_work(self):
        self.assertEqual(self.client.get("/x").status_code, 404)
"""
ENV = {
    name: value for name, value in os.environ.items() if name not in ("DJANGO_SETTINGS_MODULE", "PYTHONPATH")
}


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
    return folder / "bin/python"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_project_is_limited_after_two_lines(python, tmp_path, stack, source):
    pip = [sys.executable, "-m", "pip", "--python", python]
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = [
            program("git"),
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            f"--git-dir={tmp_path}/repo",
        ]
        run(git[0], "init", "--bare", "repo", cwd=tmp_path)
        run(*git, "--work-tree=.", "add", "pyproject.toml", "README.md", "ratelimit_app", cwd=ROOT)
        run(*git, "--work-tree=.", "commit", "-m", "Copy", cwd=ROOT)
        package = f"git+file://{tmp_path}/repo"
    run(*pip, "uninstall", "-y", "django-ratelimit-app", cwd=tmp_path)
    run(*pip, "install", "--no-compile", package, cwd=tmp_path)
    run(python, "-m", "django", "startproject", "shop", ".", cwd=tmp_path)
    with (tmp_path / "shop/settings.py").open("a") as settings:
        settings.write(TWO_LINES)
    (tmp_path / "p.toml").write_text(policy("3/h", where='paths = ["/"]'))
    assert "WARNINGS" not in run(python, "manage.py", "migrate", cwd=tmp_path)
    run(python, "manage.py", "ratelimit_import", "p.toml", cwd=tmp_path)

    port = free_port()
    web = stack.enter_context(Web([python, "manage.py", "runserver", str(port)], port, cwd=tmp_path, env=ENV))
    assert web.burst("/", 5) == {200: 3, 429: 2}
    assert b"<h1>Too many requests" in web.get("/", {"Accept": "text/html"}).body
    assert web.get("/static/ratelimit_app/admin.css").status == 200
    assert (
        run(
            python,
            "-c",
            "import ratelimit_app.stores.urls as u; u.open_store('redis://', 1, '')",
            cwd=tmp_path,
        )
        == ""
    )
    (tmp_path / "shop/tests.py").write_text(PROJECTS_OWN_TESTS)
    assert "Ran 4 tests" in run(python, "manage.py", "test", cwd=tmp_path)
