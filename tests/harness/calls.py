"""Short ways to write policies and to repeat requests."""

import io
import json

from django.core.management import call_command


def policy(rate="2/m", name="api", where='paths = ["/api/*"]', limits=None, **settings):
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    limits = limits or f'{{ rate = "{rate}" }}'
    return "\n".join([f'[policies."{name}"]', where, *lines, f"limits = [{limits}]", ""])


def statuses(client, path, count, method="get", **options):
    return [getattr(client, method)(path, **options).status_code for _ in range(count)]


def passes(client, path="/api/plain/", count=10, status=200, **options):
    """How many requests get the view's own `status`. The rest must be refused with 429."""
    found = statuses(client, path, count, **options)
    assert set(found) <= {status, 429}, found
    return found.count(status)


def command(*arguments):
    call_command(*map(str, arguments), stdout=(output := io.StringIO()))
    return output.getvalue()


def report(by="policy", *arguments):
    rows = json.loads(command("ratelimit_report", "--by", by, "--format", "json", *arguments))
    return {row[by]: (row["allowed"], row["refused"], row["cost"]) for row in rows}
