import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from django.contrib.auth.models import Group, User
from django.core.management import BaseCommand, CommandError, call_command
from rest_framework.authtoken.models import Token

from project import history

PRO = ["acme", "globex", "initech"]
FREE = ["hobbyist", "student", "startup", "side-project", "weekend-bot"]


class Command(BaseCommand):
    help = "Set up the demo, and run it with a Celery worker and beat until Ctrl-C."

    def handle(self, **options: object) -> None:
        port = os.environ.get("PORT") or "8000"
        try:
            socket.create_server(("127.0.0.1", int(port))).close()
        except (OSError, ValueError, OverflowError) as error:
            raise CommandError(
                f"Cannot listen on port {port}; choose another with PORT=8001. {error}"
            ) from None
        call_command("migrate", verbosity=0)
        if not User.objects.filter(username="admin").exists():
            self.load_examples()
        admin, _ = User.objects.get_or_create(
            username="admin", defaults={"is_staff": True, "is_superuser": True}
        )
        admin.set_password(password := secrets.token_urlsafe(12))
        admin.save()

        address = f"http://127.0.0.1:{port}"
        self.stdout.write(
            f"\nDemo:     {address}/\nAdmin:    {address}/admin/\nUsername: admin\nPassword: {password}\n\n"
        )
        for name, tier in ((FREE[0], "free"), (PRO[0], "pro")):
            customer, _ = User.objects.get_or_create(username=name)
            customer.set_password(password)
            customer.save()
            token, _ = Token.objects.get_or_create(user=customer)
            self.stdout.write(
                f"{name} is a {tier} user, with the same password. Or: "
                f"curl -i -H 'Authorization: Token {token}' {address}/api/orders/"
            )
        self.stdout.flush()
        celery = ["celery", "--quiet", "--app=project"]
        run_together(
            [
                "uvicorn",
                "project.asgi:application",
                f"--port={port}",
                "--no-proxy-headers",
                "--log-level=warning",
                "--lifespan=off",
            ],
            [*celery, "worker", "--pool=solo", "--without-mingle", "--without-gossip", "--without-heartbeat"],
            [*celery, "beat"],
        )

    def load_examples(self) -> None:
        call_command(
            "ratelimit_import", Path(history.__file__).with_name("policies.toml"), stdout=self.stdout
        )
        callers = []
        for name in PRO + FREE:
            user, _ = User.objects.get_or_create(username=name)
            if name in PRO:
                Group.objects.get(name="Customers").user_set.add(user)
            callers.append(history.Caller(f"user:{user.pk}", "pro" if name in PRO else "free"))
        callers += [history.Caller(f"ip:203.0.113.{number}", "anonymous") for number in range(1, 20)]
        history.generate(callers)


def run_together(*modules: list[str]) -> None:
    """Until Ctrl-C, or until one of them ends."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    children = [subprocess.Popen([sys.executable, "-m", *module]) for module in modules]
    try:
        with suppress(KeyboardInterrupt):
            while all(child.poll() is None for child in children):
                time.sleep(0.2)
    finally:
        for child in children:
            child.terminate()
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(5)
            child.kill()
