import asyncio

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.cache import cache
from django.http import Http404, HttpResponse, StreamingHttpResponse
from django.template import engines
from django.template.response import SimpleTemplateResponse, TemplateResponse
from django.test import AsyncRequestFactory
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import cache_page, never_cache
from ninja_extra import NinjaExtraAPI, api_controller, http_get
from rest_framework.views import APIView

from ratelimit_app import api
from ratelimit_app.core.errors import InvalidPolicy
from ratelimit_app.decorators import ratelimit
from tests.conftest import redis_cache
from tests.harness.calls import passes, policy

pytestmark = pytest.mark.usefixtures("own_declarations")


def ok(request):
    return HttpResponse("ok")


def admitted(view, request, count=6):
    found = [view(request).status_code for _ in range(count)]
    assert set(found) <= {200, 429}
    return found.count(200)


def per_caller(group, request):
    return "3/m"


def test_it_works_without_the_middleware(each_store, limits, rf):
    view = ratelimit(rate="2/m")(ok)
    assert view(rf.get("/"))["X-RateLimit-Remaining"] == "1"
    assert admitted(view, rf.get("/")) == 1
    assert view(rf.get("/"))["Retry-After"] == "60"


class Base(View):
    def get(self, request):
        return HttpResponse("ok")


class AsyncBase(View):
    async def get(self, request):
        return HttpResponse("ok")


def limit():
    return ratelimit(key="ip", rate="2/m")


def on_class(base, name):
    return limit()(type(name, (base,), {})).as_view()


def on_as_view(base, name):
    return limit()(type(name, (base,), {}).as_view())


def on_method(base, name):
    return type(name, (base,), {"get": limit()(base.get)}).as_view()


def on_dispatch(base, name):
    return type(name, (base,), {"dispatch": limit()(base.dispatch)}).as_view()


def through_method_decorator(base, name):
    return method_decorator(limit(), name="get")(type(name, (base,), {})).as_view()


def through_method_decorator_on_dispatch(base, name):
    return method_decorator(limit(), name="dispatch")(type(name, (base,), {})).as_view()


@pytest.mark.parametrize("base", [Base, AsyncBase])
@pytest.mark.parametrize(
    "make",
    [
        on_class,
        on_as_view,
        on_method,
        on_dispatch,
        through_method_decorator,
        through_method_decorator_on_dispatch,
    ],
)
def test_two_class_based_views_have_two_counters(limits, rf, base, make):
    views, request = [make(base, name) for name in ("One", "Two")], rf.get("/")
    if base is AsyncBase:
        views, request = map(async_to_sync, views), AsyncRequestFactory().get("/")
    assert [admitted(view, request) for view in views] == [2, 2]


def test_stacked_keys_both_limit_in_one_round_trip(settings, redis, limits, client):
    settings.CACHES = redis_cache(redis.url)
    client.post("/signup/", {"username": "sam"})
    before = redis.calls("evalsha")
    assert client.post("/signup/", {"username": "sam"}).status_code == 200
    assert redis.calls("evalsha") - before == 1
    assert passes(client, "/signup/", method="post", data={"username": "sam"}) == 0
    assert (
        sum(passes(client, "/signup/", 1, method="post", data={"username": name}) for name in "abcdef") == 2
    )


def test_stacked_method_decorators_are_exact_from_the_first_request(limits, rf):
    class Stacked(View):
        @method_decorator(ratelimit(key="ip", rate="2/m"))
        @method_decorator(ratelimit(key="get:q", rate="5/m"))
        def get(self, request):
            return HttpResponse("ok")

    assert admitted(Stacked.as_view(), rf.get("/")) == 2


def test_methods_and_periods_count_separately_within_a_group(limits, rf):
    view = ratelimit("g", "ip", "3/m", "GET")(ratelimit("g", "ip", "1/m", ratelimit.UNSAFE)(ok))
    assert [admitted(view, rf.get("/")), admitted(view, rf.post("/")), admitted(view, rf.options("/"))] == [
        3,
        1,
        6,
    ]
    both = ratelimit("h", rate="2/s")(ratelimit("h", rate="3/m")(ok))
    assert admitted(both, rf.get("/")) == 2
    limits.advance(1)
    assert admitted(both, rf.get("/")) == 1


def test_the_admin_overrides_the_default_and_keeps_the_counter(limits, client):
    assert passes(client, "/api/search/") == 3
    limits.policies(policy("5/m", "search", ""))
    assert passes(client, "/api/search/") == 2
    limits.policies(policy("5/m", "search", "", mode="off"))
    assert passes(client, "/api/search/") == 10
    limits.policies("")
    assert passes(client, "/api/search/") == 0


def test_a_policy_that_two_stages_see_is_charged_once_at_the_higher_cost(limits, client, rf):
    limits.policies(policy("4/m", "named", 'paths = ["/named/"]'))
    assert passes(client, "/named/") == 4
    inner = ratelimit("twice", rate="10/m", cost=3)(ok)
    outer = ratelimit("twice", rate="10/m")(lambda request: inner(request))
    assert outer(rf.get("/"))["X-RateLimit-Remaining"] == "7"


def test_a_missing_policy_is_reported(limits, operator, caplog):
    assert passes(operator, "/named/") == 10
    assert caplog.text.count("'named', which does not exist") == 1
    assert "“named”, which does not exist" in operator.get("/admin/ratelimit_app/policy/").text


def test_without_blocking_it_only_marks_the_request(limits, rf):
    view = ratelimit(key="ip", rate="1/m", block=False)(lambda request: HttpResponse(str(request.limited)))
    assert [view(rf.get("/")).content for _ in range(2)] == [b"False", b"True"]


@pytest.mark.parametrize(
    "rate", [per_caller, f"{__name__}.per_caller", (3, 60), lambda group, request: (3, 60)]
)
def test_rates_as_django_ratelimit_takes_them(limits, rf, rate):
    assert (
        admitted(ratelimit("compatible", key=lambda group, request: group, rate=rate)(ok), rf.get("/")) == 3
    )


def test_a_rate_function_may_exempt_but_not_by_raising(limits, rf, caplog):
    view = ratelimit("chosen", rate=lambda group, request: {"a": "1/m", "b": None}[request.GET["plan"]])(ok)
    assert [admitted(view, rf.get("/", {"plan": plan})) for plan in "abc"] == [1, 6, 0]
    assert "The rate of chosen raised KeyError" in caplog.text


@pytest.mark.parametrize(("rows", "count"), [("2", 2), ("5", 0), ("9" * 40, 0), ("-5", 4), ("x", 4)])
def test_a_cost_function_cannot_be_used_to_gain_quota(limits, rf, rows, count, caplog):
    view = ratelimit("rows", rate="4/m", cost=lambda request: int(request.GET["rows"]))(ok)
    assert admitted(view, rf.get("/", {"rows": rows})) == count
    assert ("The cost of rows" in caplog.text) == (rows in ("-5", "x"))


def test_an_exception_is_judged_by_its_status(limits, rf):
    @ratelimit("lookups", rate="1/m", count=[404])
    def view(request):
        raise {"missing": Http404, "broken": RuntimeError}[request.GET["how"]]

    for how, error in [("broken", RuntimeError), ("broken", RuntimeError), ("missing", Http404)]:
        with pytest.raises(error):
            view(rf.get("/", {"how": how}))
    assert view(rf.get("/")).status_code == 429


def test_a_slot_is_held_until_a_template_is_rendered(limits, rf):
    view = ratelimit("render", in_flight=1)(
        lambda request: SimpleTemplateResponse(engines["django"].from_string(""))
    )
    first = view(rf.get("/"))
    assert view(rf.get("/")).status_code == 429
    first.render()
    assert view(rf.get("/")).status_code == 200


def test_the_api_reaches_a_declared_policy(limits, client):
    passes(client, "/api/search/")
    assert not api.peek("search", "ip:127.0.0.1").allowed
    api.reset("search", "ip:127.0.0.1")
    assert passes(client, "/api/search/") == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rate": "5/fortnight"}, "is not a rate"),
        ({"rate": "5/m", "key": "tenant"}, "Unknown key 'tenant'"),
        ({"rate": "5/m", "method": "FETCH"}, "is not one of"),
        ({"rate": "5/m", "burst": 3}, "take a burst"),
        ({"group": "named", "algorithm": "token_bucket"}, "Without a rate"),
    ],
)
def test_a_mistake_is_an_error_at_import(arguments, message):
    with pytest.raises(InvalidPolicy, match=message):
        ratelimit(**arguments)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", [{"block": False}, {"count": ["401"]}])
def test_a_softer_decorator_does_not_cancel_a_hard_one(limits, rf, other, order):
    outer, inner = [ratelimit("both", "ip", "2/m", **other), ratelimit("both", "ip", "4/m")][::order]
    view = outer(inner(ok))
    assert admitted(view, rf.get("/")) == 4
    limits.policies(policy("3/m", "both", ""))
    assert admitted(view, rf.get("/")) == 3


def test_a_rate_function_that_never_returns_still_limits(limits, rf, caplog):
    view = ratelimit("broken", rate=lambda group, request: 1 / 0, algorithm="leaky_bucket", burst=50)(ok)
    assert admitted(view, rf.get("/"), 70) == 60
    assert "raised ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("between", [lambda view: view, never_cache], ids=["touching", "apart"])
def test_stacked_penalties_apply_in_either_order(each_store, limits, rf, order, between):
    limited = [ratelimit("both", rate="100/h", penalty="1h"), ratelimit("both", rate="2/s", penalty="15m")]
    outer, inner = limited[::order]
    view = outer(between(inner(ok)))
    assert admitted(view, rf.get("/")) == 2
    limits.advance(5)
    assert view(rf.get("/"))["Retry-After"] == "895"


def test_a_top_up_is_refunded_with_the_first_charge(each_store, limits, rf):
    inner = ratelimit("twice", rate="10/m", cost=3, count=["4xx"])(ok)
    outer = ratelimit("twice", rate="10/m", count=["4xx"])(never_cache(inner))
    assert outer(rf.get("/")).status_code == 200
    assert api.peek("twice", "ip:127.0.0.1").remaining == 10


def test_the_name_of_a_group_reaches_all_its_decorators(limits, rf, caplog):
    @ratelimit("mixed", key="ip", rate="10/m")
    @ratelimit("mixed", key="global", rate="20/m")
    def view(request):
        api.set_cost(request, 4, "mixed")
        api.set_cost(request, 9, "mixt")
        return HttpResponse()

    view(rf.get("/"))
    assert [api.peek("mixed", subject).remaining for subject in ("ip:127.0.0.1", "global")] == [6, 16]
    assert [record.args for record in caplog.records] == [("mixt",)]


def test_the_request_can_be_a_named_argument(limits, rf):
    view = ratelimit(rate="2/m")(ok)
    assert [view(request=rf.get("/")).status_code for _ in range(3)] == [200, 200, 429]
    with pytest.raises(TypeError, match="finds no request"):
        view("a string")


def test_a_ninja_extra_controller(settings, limits, client):
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "ninja_extra"]

    @api_controller("")
    class Items:
        @http_get("/{number}")
        @ratelimit(key="ip", rate="2/m")
        def item(self, number: int):
            return {"number": number}

    ninja = NinjaExtraAPI(urls_namespace="extra")
    ninja.register_controllers(Items)
    settings.ROOT_URLCONF = (path("", ninja.urls),)
    assert passes(client, "/7") == 2


def test_a_page_with_a_slot_can_be_cached(settings, limits, client):
    def page(request, name):
        return TemplateResponse(request, engines["django"].from_string("made"))

    cache.clear()
    settings.MIDDLEWARE = []
    settings.ROOT_URLCONF = (path("<name>", cache_page(60)(ratelimit(in_flight=1)(page))),)
    answers = [client.get(url) for url in ("/a", "/a", "/b")]
    assert [(answer.content, "RateLimit" in answer) for answer in answers] == [(b"made", False)] * 3


@pytest.mark.parametrize("argument", ["key", "rate", "cost"])
def test_an_async_function_is_an_error_at_import(argument):
    async def function(*arguments):
        return 1

    with pytest.raises(TypeError, match=f"A {argument} function must be a plain function"):
        ratelimit(**{"rate": "1/m", argument: function})


def test_an_inner_decorator_does_not_hide_the_mark_on_drf(settings, limits, client):
    @ratelimit("soft", key="ip", rate="0/m", block=False)
    class Marked(APIView):
        @ratelimit("hard", key="ip", rate="9/m")
        def get(self, request):
            return HttpResponse(str(request.limited))

    settings.ROOT_URLCONF = (path("", Marked.as_view()),)
    assert client.get("/").content == b"True"


def test_one_inner_refusal_does_not_refuse_a_later_view_that_has_no_limit(settings, limits, client):
    inner = [ratelimit("spent", rate="0/m")(ok), ratelimit("posts", rate="1/m", method="POST")(ok)]
    settings.ROOT_URLCONF = (
        path("", lambda request: HttpResponse([view(request).status_code for view in inner])),
    )
    assert client.get("/").content == b"429200"


def test_a_shaper_that_two_stages_see_is_charged_the_higher_cost(settings, limits, client):
    limits.policies(
        policy(name="shaped", limits='{ rate = "1000/s", algorithm = "leaky_bucket", burst = 10 }')
    )
    settings.ROOT_URLCONF = (path("api/", ratelimit("shaped", cost=lambda request: 5)(ok)),)
    assert client.get("/api/")["X-RateLimit-Remaining"] == "5"


def test_a_refund_that_came_too_late_does_not_show_as_quota(limits, rf):
    @ratelimit(rate="1000/m", algorithm="fixed_window", cost=500)
    def view(request):
        limits.advance(60)
        api.set_cost(request, 10)
        return HttpResponse()

    assert view(rf.get("/"))["X-RateLimit-Remaining"] == "1000"


def test_a_stream_that_is_closed_half_way_still_sets_its_cost(limits):
    @ratelimit("tokens", rate="1000/m")
    async def view(request):
        async def chunks():
            try:
                yield b"first"
                yield b"never sent"
            finally:
                api.set_cost(request, 500)

        return StreamingHttpResponse(chunks())

    async def leave_early():
        response = await view(AsyncRequestFactory().get("/"))
        reading = aiter(response.streaming_content)
        await anext(reading)
        await sync_to_async(response.close)()
        for _ in range(200):
            if (await api.ahit("tokens", "ip:127.0.0.1", 0)).remaining == 500:
                return True
            await asyncio.sleep(0.005)
        return False

    assert async_to_sync(leave_early)()
