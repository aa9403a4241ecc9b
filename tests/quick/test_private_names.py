"""Each private name of another package that we rely on. One that moves fails here, by name."""

import inspect

from django.contrib.auth import middleware
from django.contrib.auth.models import AnonymousUser
from django.db import connection, transaction
from django.http import HttpResponse, StreamingHttpResponse
from django.middleware.cache import FetchFromCacheMiddleware
from django.utils.log import log_response
from ninja.operation import AsyncOperation, Operation
from redis import Connection
from rest_framework.request import Request

from ratelimit_app.callers.identity import native_request
from ratelimit_app.callers.url_table import routes
from ratelimit_app.http.request_permit import share_user_with_auser
from ratelimit_app.policies.endpoints import endpoints
from ratelimit_app.runtime.limiter import under_test


def test_djangos_table_of_headers():
    response = HttpResponse()
    response.headers._store["x-name"] = "X-Name", "value"
    assert ("X-Name", "value") in response.items()


def test_djangos_mark_of_a_logged_response(rf, caplog):
    response = HttpResponse(status=429)
    response._has_been_logged = True
    log_response("refused", response=response, request=rf.get("/"))
    assert not caplog.records


def test_djangos_mark_of_a_request_to_cache(rf):
    request = rf.get("/")
    FetchFromCacheMiddleware(HttpResponse).process_request(request)
    assert request._cache_update_cache is True


def test_djangos_two_caches_of_the_user(rf):
    request = rf.get("/")
    request.session = {}
    assert middleware.get_user(request) == AnonymousUser()
    share_user_with_auser(request)
    assert request._acached_user is middleware.get_user(request)
    assert "_acached_user" in inspect.getsource(middleware.auser)


def test_djangos_test_environment():
    assert under_test()


def test_djangos_list_of_commit_hooks(db):
    transaction.on_commit(print)
    assert any(print in entry for entry in connection.run_on_commit)


def test_drfs_wrapped_request(rf):
    request = rf.get("/")
    assert native_request(Request(request)) is request


def test_ninjas_checks_and_operations():
    assert "_run_checks" in Operation.run.__code__.co_names
    assert "_run_checks" in AsyncOperation.run.__code__.co_names
    (view,) = [route.view for route in routes() if route.name == "ninja:scoped_operation"]
    assert [endpoint.scopes for endpoint in endpoints(view)] == [("scoped",)]


def test_redis_pys_socket(redis):
    link = Connection("127.0.0.1", redis.port)
    link.connect()
    assert link._sock.getpeername()[1] == redis.port
    link.disconnect()


def test_djangos_iterator_of_a_stream():
    async def chunks():
        yield b""

    own = chunks()
    assert StreamingHttpResponse(own)._iterator is own
