"""What ratelimit_app.urls serves: a caller's own usage, and Prometheus metrics."""

import os
from typing import Any

from django.apps import apps
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from .conf import config
from .support.own_usage import usage_of
from .usage import metrics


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
