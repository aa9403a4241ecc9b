from ...runtime.limiter import limiter
from ...usage import retention
from ..base import RateLimitCommand
from ..output import progress_bar


class Command(RateLimitCommand):
    help = "Delete aggregated log rows, and reports, that are past their retention."

    def handle(self, **options: object) -> None:
        with progress_bar("Pruning", " rows") as bar:
            logs, reports = retention.prune(limiter().catalog(), bar.update)
        self.stdout.write(f"Deleted {logs:,} log rows and {reports:,} report rows.")
