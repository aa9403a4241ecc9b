from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.contrib.auth.views import LoginView
from django.urls import include, path
from rest_framework.urlpatterns import format_suffix_patterns

from . import apis, views

urlpatterns = [
    path("admin/", admin.site.urls),
    path("ratelimit/", include("ratelimit_app.urls")),
    path("api/plain/", views.plain, name="plain"),
    path("api/health", views.plain, name="health"),
    path("api/async/", views.asynchronous, name="async"),
    path("api/echo/", views.echo, name="echo"),
    path("api/stream/", views.stream, name="stream"),
    path("api/chat/", views.chat, name="chat"),
    path("api/astream/", views.astream, name="astream"),
    path("api/users/<str:key>", views.plain, name="user"),
    path("api/search/", views.search, name="search"),
    path("api/drf/", apis.Orders.as_view(), name="drf"),
    path("api/drf/scoped/", apis.Scoped.as_view()),
    path("api/drf/staff/", apis.StaffOnly.as_view()),
    path("api/ninja/", apis.api.urls),
    path("api-token/", apis.Login.as_view(), name="token"),
    path("free/", views.plain),
    path("pid/", views.pid),
    path("named/", views.named),
    path("signup/", views.signup),
    path("reports/", views.Reports.as_view()),
    *format_suffix_patterns([path("items", apis.Orders.as_view(permission_classes=[]), name="items")]),
    *i18n_patterns(
        path("login/", LoginView.as_view(template_name="admin/login.html"), name="login"),
        prefix_default_language=False,
    ),
]
