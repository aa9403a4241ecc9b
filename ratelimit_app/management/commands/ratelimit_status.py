from django.core.management import CommandError, CommandParser

from ...lookup import subjects as lookup
from ...lookup.urls import matching_rules
from ...models import RequestLog
from ...models.usage import Outcome
from ...policies.descriptions import in_words
from ...usage import calendar
from ..base import RateLimitCommand
from ..output import as_command_error, table


def when(moment: int | None) -> str:
    return calendar.local(moment).strftime("%Y-%m-%d %H:%M:%S") if moment else ""


def refuser(row: RequestLog) -> str:
    if row.outcome == Outcome.BLOCKED:
        return "(a deny entry)"
    return row.policy if row.outcome == Outcome.REFUSED else "(another)"


class Command(RateLimitCommand):
    help = "Show a subject's tier, live counters and recent refusals, or the policies that match a URL."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("who", nargs="?", help="A username, an address, an API key or a subject.")
        parser.add_argument("--url", help="Show the policies that match this URL.")
        parser.add_argument("--method", default="GET")

    def handle(self, *, who: str | None, url: str | None, method: str, **options: object) -> None:
        if not who and not url:
            raise CommandError("Give a username, an address, an API key or a subject, or --url.")
        if url:
            self.show_matches(method, url)
        if who:
            with as_command_error():
                subjects = lookup.subjects_for(who)
            for profile in lookup.profiles(subjects):
                self.show_profile(profile)

    def show_matches(self, method: str, url: str) -> None:
        try:
            matches = matching_rules(method, url)
        except ValueError as error:
            raise CommandError(f"--url: {error}") from None
        rows = []
        for rule, cost in matches:
            key = ", ".join(rule.policy.key) or "user_or_ip"
            rows.append((rule.name, rule.policy.mode, key, "varies" if cost is None else cost))
        self.stdout.write(table(["policy", "mode", "key", "cost"], rows) if rows else "No policy matches.")

    def show_profile(self, profile: lookup.Profile) -> None:
        write = self.stdout.write
        write(profile.subject + (f" ({profile.name!r})" if profile.name != profile.subject else ""))
        if profile.is_unused_key:
            write("No user has that name, and no request has used it. This is its subject as an API key.")
        write(f"Tier: {profile.tier or 'none'} ({profile.tier_reason})")
        if profile.access:
            write("Blocked by a deny entry." if profile.access == "deny" else "Exempt by an allow entry.")
        rows = []
        for standing in profile.standings:
            for gauge in standing.gauges:
                limit = in_words(gauge.limit)
                if gauge.is_overridden:
                    limit += " (override)"
                remaining = "unlimited" if gauge.remaining is None else gauge.remaining
                rows.append((standing.rule.name, limit, gauge.used, remaining, when(gauge.reset)))
        write("\n" + table(["policy", "limit", "used", "remaining", "resets"], rows))
        for standing in profile.standings:
            if standing.store_failed:
                write(f"{standing.rule.name}: the store is down, so these numbers are not the workers'.")
            if standing.penalty_until:
                write(f"{standing.rule.name}: in penalty until {when(standing.penalty_until)}.")
        if names := [rule.name for rule in profile.by_address]:
            write(f"These count by address, so look that up too: {', '.join(names)}.")
        if profile.refusals:
            refusals = [(when(row.time), refuser(row), str(row), row.requests) for row in profile.refusals]
            write("\n" + table(["refused at", "policy", "request", "count"], refusals))
