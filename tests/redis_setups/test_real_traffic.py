"""A public access log, sent through the middleware on Redis."""

import gzip
import re
from datetime import datetime

import pytest
from django.http import HttpResponse

from ratelimit_app.middleware import RateLimitMiddleware
from tests.conftest import redis_cache
from tests.quick.test_simulation import PUBLIC_COUNTS, PUBLIC_LOG, per_address

if PUBLIC_LOG.exists():

    @pytest.mark.parametrize("amount", PUBLIC_COUNTS)
    def test_real_traffic_through_the_middleware(settings, redis, limits, rf, amount):
        settings.CACHES = redis_cache(redis.url)
        limits.policies(per_address(amount))
        site, refused = RateLimitMiddleware(lambda request: HttpResponse()), 0
        found = re.findall(
            r'(?m)^(\S+) .*?\[(.*?)\] "(\w+) (\S+)', gzip.decompress(PUBLIC_LOG.read_bytes()).decode()
        )
        for time, address, method, path in sorted(
            (datetime.strptime(t, "%d/%b/%Y:%X %z"), a, m, p) for a, t, m, p in found
        ):
            limits.freeze(time)
            refused += site(rf.generic(method, path, REMOTE_ADDR=address)).status_code == 429
        assert (len(found), refused) == (10_000, PUBLIC_COUNTS[amount])
