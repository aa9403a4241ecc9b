"""What ratelimit_app.urls serves: a caller's own usage, and Prometheus metrics."""

import os
from typing import Any

from django.apps import apps
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from .conf import config
from .core.rates import DAY
from .http.admission import identify
from .http.bindings import bind_saved
from .http.decorated import all_rules
from .http.guard import ledger_of
from .http.identity import caller, tier_of
from .http.keys import user_key
from .policies.declared import declared_policies
from .policies.source import catalog
from .support.standing import Standing, standings
from .usage import calendar, metrics
from .usage.reports import Report

RECENT_DAYS = 30


def usage_of(request: Any) -> dict[str, Any]:
    """The caller's tier, limits and recent usage."""
    _make_free(request)
    known = catalog()
    every, in_code = all_rules(known.snapshot), declared_policies()
    # A decorator's key function cannot be called from here.
    unknowable = {
        name
        for name, rule in every.items()
        if not rule.policy.key and name in in_code and not in_code[name].key
    }
    rules = [
        rule
        for name, rule in sorted(every.items())
        if name not in unknowable and _is_callers_own(rule.policy)
    ]
    claims = [
        (entry.rule, entry.subject, entry.tier)
        for entry in identify(known, request, [bind_saved(rule) for rule in rules])
        # Leave out a policy whose header was not sent.
        if not (entry.subject.startswith("ip:") and any(":" in key for key in entry.rule.policy.key))
    ]
    since, _ = calendar.day_of(calendar.now() - (RECENT_DAYS - 1) * DAY)
    # Not for header keys: a caller could send anybody's value.
    own = {user_key(request)} | {
        subject for _, subject, _ in claims if subject.partition(":")[0] in config().KEYS
    }
    recent = {
        (subject, row["policy"]): row
        for subject in own
        for row in Report(since=since, subject=subject).rows("policy")
    }
    return {
        "tier": tier_of(request, caller(request), known) or None,
        "since": calendar.local(since).date().isoformat(),
        "policies": [
            _describe(
                standing,
                recent.get((standing.subject, standing.rule.name), {}) if standing.subject in own else None,
            )
            for standing in standings(known, claims)
            # The names of views that the caller has not used are none of their business.
            if standing.rule.name in known.snapshot.rules or any(gauge.used for gauge in standing.gauges)
        ],
    }


def _make_free(request: Any) -> None:
    """Except for policies that name this very view, which is how an operator limits it."""
    if ledger := ledger_of(request):
        view = request.resolver_match.view_name
        ledger.true_costs |= {one.rule.name: 0 for one in ledger.entries if view not in one.rule.policy.views}
        ledger.later = tuple(one for one in ledger.take_later(request) if view in one.rule.policy.views)


def _is_callers_own(policy: Any) -> bool:
    return policy.mode == "enforce" and not any(
        key == "global" or key.startswith(("get:", "post:")) for key in policy.key
    )


def _describe(standing: Standing, recent: dict[str, int] | None) -> dict[str, Any]:
    limits = [
        {
            "rate": gauge.limit.rate.text if gauge.limit.rate else None,
            "algorithm": gauge.limit.algorithm,
            "limit": gauge.capacity,
            "remaining": None if standing.store_failed else gauge.remaining,
            "reset": gauge.reset,
        }
        for gauge in standing.gauges
    ]
    totals = (
        None if recent is None else {name: recent.get(name, 0) for name in ("allowed", "refused", "cost")}
    )
    return {
        "policy": standing.rule.name,
        "limits": limits,
        "penalty_until": standing.penalty_until,
        "usage": totals,
    }


@never_cache
@require_safe
def usage(request: HttpRequest) -> HttpResponse:
    if not apps.is_installed("rest_framework"):
        return JsonResponse(usage_of(request))
    from rest_framework.authentication import BasicAuthentication
    from rest_framework.exceptions import APIException
    from rest_framework.request import Request
    from rest_framework.settings import api_settings

    # Basic is left out, so that a URL that costs nothing is no place to guess passwords.
    classes: Any = api_settings.DEFAULT_AUTHENTICATION_CLASSES
    wrapped = Request(
        request, authenticators=[one() for one in classes if not issubclass(one, BasicAuthentication)]
    )
    session_user = getattr(request, "user", None)
    try:
        if not wrapped.successful_authenticator and session_user is not None:
            wrapped.user = session_user
    except APIException as error:
        return JsonResponse(
            error.detail if isinstance(error.detail, dict) else {"detail": error.detail}, status=401
        )
    return JsonResponse(usage_of(wrapped))


usage.applies_policies = True  # type: ignore[attr-defined]  # Like a throttled view, it authenticates first.


@never_cache
@require_safe
def prometheus(request: Any) -> HttpResponse:
    token = config().METRICS_TOKEN
    has_token = token and constant_time_compare(request.headers.get("Authorization", ""), f"Bearer {token}")
    if not has_token and not (
        hasattr(request, "user") and request.user.has_perm("ratelimit_app.view_dailyusage")
    ):
        return HttpResponse('Send RATELIMIT["METRICS_TOKEN"] as a bearer token.', "text/plain", 403)
    if not metrics.available or not os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        # Without the directory, each scrape would show whichever worker happened to answer.
        return HttpResponse("Install prometheus-client and set PROMETHEUS_MULTIPROC_DIR.", "text/plain", 501)
    from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest, multiprocess

    multiprocess.MultiProcessCollector(registry := CollectorRegistry())
    return HttpResponse(generate_latest(registry), CONTENT_TYPE_LATEST)
