from django.contrib import admin
from django.urls import include, path

from . import views

urlpatterns = [
    path("", views.home, name="home"),
    path("try/<slug:algorithm>/", views.try_algorithm, name="try"),
    path("api/ping/", views.ping, name="ping"),
    path("api/chat/", views.chat, name="chat"),
    path("api/search/", views.search, name="search"),
    path("api/orders/", views.Orders.as_view(), name="orders"),
    path("ratelimit/", include("ratelimit_app.urls")),
    path("admin/", admin.site.urls),
]
