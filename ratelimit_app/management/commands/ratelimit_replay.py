import json
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from ...callers.addresses import logged_client
from ...lookup.replay import Replay
from ...policies import document, storage
from ...policies.snapshot import Saved, Snapshot
from ...simulation.access_log import BadLog, LogReader
from ..base import RateLimitCommand
from ..output import progress_bar, table

_BREAKDOWNS = ("refused_by_policy", "refused_by_subject", "refused_by_endpoint", "would_refuse_by_policy")


class Command(RateLimitCommand):
    help = "Show what policies would have done to the requests in access logs. No live counter is touched."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("logs", nargs="+", type=Path, help="Common or Combined format, plain or gzip.")
        parser.add_argument("--policies", type=Path, help="A policy file; by default the saved policies.")
        parser.add_argument("--format", choices=["table", "json"], default="table", type=str.lower)

    def handle(self, *, logs: list[Path], policies: Path | None, format: str, **options: object) -> None:
        snapshot = Snapshot(Saved(self.read_policies(policies)))
        if not snapshot.rules:
            raise CommandError("There are no policies to replay. Save some, or give --policies FILE.")
        replay = Replay(snapshot)
        try:
            with progress_bar("Reading", "B", sum(path.stat().st_size for path in logs)) as bar:
                reader = LogReader(bar.update, lru_cache(maxsize=65_536)(logged_client))
                requests = replay.load(chain.from_iterable(map(reader.read, logs)))
        except (BadLog, OSError) as error:
            raise CommandError(error) from None
        if warning := replay.balancer_warning():
            self.stderr.write(warning, self.style.WARNING)
        with progress_bar("Replaying", " requests", requests) as bar:
            result = replay.run(bar.update) | {"skipped": reader.skipped, "skipped_examples": reader.examples}
        self.stdout.write(json.dumps(result, indent=2) if format == "json" else self.as_text(result))

    def read_policies(self, path: Path | None) -> document.Document:
        try:
            if path is None:
                return storage.load_valid()
            with Path(path).open("rb") as stream:
                wanted = document.read(stream)
            document.check_tiers(wanted)
        except (OSError, document.BadPolicyFile) as error:
            raise CommandError(f"{path or 'Saved policies'}: {getattr(error, 'strerror', error)}") from None
        return wanted

    def as_text(self, result: dict[str, Any]) -> str:
        totals = ["requests", "allowed", "delayed", "refused", "uncovered", "skipped"]
        parts = [table(totals, [[result[name] for name in totals]])]
        for name in _BREAKDOWNS:
            if result[name]:
                what, _, by = name.partition("_by_")
                parts.append(table([by, what.replace("_", " ")], result[name].items()))
        if result["skipped"]:
            parts.append("\n".join(["The first unreadable lines:", *result["skipped_examples"]]))
        return "\n\n".join([*parts, "\n".join(result["notes"])])
