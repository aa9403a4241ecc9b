from ...runtime.limiter import flush_log
from ...usage import rollups
from ..base import RateLimitCommand
from ..output import progress_bar


class Command(RateLimitCommand):
    help = "Fold the request log into hourly and daily reports."

    def handle(self, **options: object) -> None:
        flush_log()
        with progress_bar("Aggregating", " rows", rollups.pending_rows()) as bar:
            folded = rollups.aggregate(bar.update)
        self.stdout.write(f"Aggregated {folded:,} log rows.")
