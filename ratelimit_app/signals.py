"""Signals. An exception in a receiver is logged and does not reach the request."""

from django.dispatch import Signal

# request (None for api.hit), policy, subject, retry_after
request_refused = Signal()
# policy, subject, used, amount, period (seconds), unit
quota_nearly_used = Signal()
quota_used_up = Signal()
# shard, error
store_failed = Signal()
# shard
store_recovered = Signal()
