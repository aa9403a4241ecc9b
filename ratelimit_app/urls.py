from django.urls import path

from . import views

app_name = "ratelimit_app"
urlpatterns = [
    path("usage/", views.usage, name="usage"),
    path("metrics/", views.prometheus, name="metrics"),
]
