"""The same token-authenticated API in DRF and in Ninja."""

from ninja import NinjaAPI
from ninja.security import APIKeyHeader
from rest_framework.authtoken.models import Token
from rest_framework.authtoken.views import ObtainAuthToken
from rest_framework.permissions import IsAdminUser, IsAuthenticated
from rest_framework.response import Response
from rest_framework.views import APIView

from ratelimit_app.contrib import drf, ninja


class Orders(APIView):
    permission_classes = [IsAuthenticated]

    def get(self, request, format=None):
        return Response({"ok": True})


class Scoped(Orders):
    throttle_scope = "scoped"


class StaffOnly(Orders):
    permission_classes = [IsAdminUser]


class Login(ObtainAuthToken):
    throttle_classes = [drf.PolicyThrottle]


class TokenAuth(APIKeyHeader):
    param_name = "Authorization"

    def authenticate(self, request, key):
        return Token.objects.filter(key=(key or "").removeprefix("Token ")).first()


api = NinjaAPI(auth=TokenAuth(), throttle=ninja.PolicyThrottle(), urls_namespace="ninja")


@api.get("/sync")
def sync_operation(request):
    return {"ok": True}


@api.get("/async")
async def async_operation(request):
    return {"ok": True}


@api.get("/scoped", throttle=ninja.PolicyThrottle("scoped"))
def scoped_operation(request):
    return {"ok": True}
