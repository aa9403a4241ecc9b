from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path

from . import views

urlpatterns = [
    path("", views.home, name="home"),
    path("login/", LoginView.as_view(template_name="login.html"), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("try/<slug:algorithm>/", views.try_algorithm, name="try"),
    path("api/ping/", views.ping, name="ping"),
    path("api/chat/", views.chat, name="chat"),
    path("api/search/", views.search, name="search"),
    path("api/orders/", views.Orders.as_view(), name="orders"),
    path("ratelimit/", include("ratelimit_app.urls")),
    path("admin/", admin.site.urls),
]
