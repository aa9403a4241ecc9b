"""What ratelimit_app.urls serves: a caller's own usage, and Prometheus metrics."""

import os

from django.apps import apps
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from .callers.tenants import serves_a_tenants_users
from .conf import config
from .http.refusals import refusal_response
from .http.throttling import make_free, throttle
from .lookup.own_usage import usage_of
from .policies.endpoints import Endpoint
from .usage import metrics


@login_not_required
@never_cache
@require_safe
def usage(request: HttpRequest) -> HttpResponse:
    if apps.is_installed("rest_framework"):
        authenticated = _authenticated_by_drf(request)
        if isinstance(authenticated, HttpResponse):
            return authenticated
        request = authenticated
    make_free(request)
    decision = throttle(request)
    return JsonResponse(usage_of(request)) if decision.allowed else refusal_response(request, decision)


vars(usage)["ratelimit_endpoint"] = Endpoint(throttled=True, is_free=True)


def _authenticated_by_drf(request: HttpRequest) -> HttpRequest | HttpResponse:
    from rest_framework.authentication import BasicAuthentication
    from rest_framework.exceptions import APIException
    from rest_framework.request import Request
    from rest_framework.views import APIView

    # Basic is left out, so that a URL that costs nothing is no place to guess passwords.
    authenticators = [
        authenticator
        for authenticator in APIView().get_authenticators()
        if not isinstance(authenticator, BasicAuthentication)
    ]
    wrapped = Request(request, authenticators=authenticators)
    session_user = getattr(request, "user", None)
    try:
        if not wrapped.successful_authenticator and session_user is not None:
            wrapped.user = session_user
    except APIException as error:
        body = error.detail if isinstance(error.detail, dict) else {"detail": error.detail}
        return JsonResponse(body, status=401)
    return wrapped


@login_not_required
@never_cache
@require_safe
def prometheus(request: HttpRequest) -> HttpResponse:
    token = config().METRICS_TOKEN
    has_token = token and constant_time_compare(request.headers.get("Authorization", ""), f"Bearer {token}")
    if not has_token and not _may_see_usage(request):
        return HttpResponse('Send RATELIMIT["METRICS_TOKEN"] as a bearer token.', "text/plain", 403)
    if not metrics.available or not os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        # Without the directory, each scrape would show whichever worker happened to answer.
        return HttpResponse("Install prometheus-client and set PROMETHEUS_MULTIPROC_DIR.", "text/plain", 501)
    from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest, multiprocess

    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    return HttpResponse(generate_latest(registry), CONTENT_TYPE_LATEST)


def _may_see_usage(request: HttpRequest) -> bool:
    user = getattr(request, "user", None)
    return bool(user and user.has_perm("ratelimit_app.view_dailyusage")) and not serves_a_tenants_users()
