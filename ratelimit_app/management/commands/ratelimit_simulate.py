import json
from dataclasses import fields
from typing import Any

from django.core.management import CommandError, CommandParser

from ...core.errors import InvalidPolicy
from ...simulation.simulator import CLIENTS, Run, Scenario, common_length, simulate, simulated_rate
from ...simulation.traffic import PATTERNS
from ..base import RateLimitCommand
from ..output import table

_COLUMNS = {
    "refused": "refused",
    "delayed": "delayed",
    "busiest_second": "busiest second",
    "limit_per_second": "limit/s",
    "average_wait": "wait (s)",
    "most_in_flight": "in flight",
    "load_multiplier": "load",
}


class Command(RateLimitCommand):
    help = "Run one stream of requests against the five rate algorithms, on virtual time."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--rate", default="10/s")
        parser.add_argument("--burst", type=int, help="For the buckets; by default the rate's amount.")
        parser.add_argument("--traffic", choices=PATTERNS, default="boundary", type=str.lower)
        parser.add_argument("--seconds", type=int, help="By default 20, or four periods if that is longer.")
        parser.add_argument("--seed", type=int, default=1)
        parser.add_argument("--duration", type=float, default=0, help="Seconds that a request takes.")
        parser.add_argument("--in-flight", type=int, help="A concurrency cap.")
        parser.add_argument("--clients", choices=CLIENTS, default="give_up", type=str.lower)
        parser.add_argument(
            "--deadline", type=float, help="Seconds that a client retries; by default five periods."
        )
        parser.add_argument("--format", choices=["table", "json"], default="table", type=str.lower)

    def handle(self, **options: Any) -> None:
        try:
            options["rate"] = simulated_rate(options["rate"])
            runs = simulate(Scenario(**{field.name: options[field.name] for field in fields(Scenario)}))
        except InvalidPolicy as error:
            raise CommandError(f"--{error.field.replace('_', '-')}: {error}") from None
        if options["format"] == "json":
            self.write_json(runs)
        else:
            self.write_table(runs)

    def write_json(self, runs: list[Run]) -> None:
        length = common_length(runs)
        results = [
            {
                "algorithm": run.algorithm,
                **run.figures(),
                "summary": run.sentence(),
                "timeline": run.timeline(length),
            }
            for run in runs
        ]
        self.stdout.write(json.dumps(results))

    def write_table(self, runs: list[Run]) -> None:
        rows = []
        for run in runs:
            figures = run.figures()
            numbers = [figures[name] for name in _COLUMNS]
            rows.append([run.algorithm, f"{figures['share_through']:.0%}", *numbers])
        self.stdout.write(table(["algorithm", "through", *_COLUMNS.values()], rows) + "\n\n")
        self.stdout.write("\n".join(f"{run.algorithm}: {run.sentence()}" for run in runs))
