import json
import os
import time

from celery import shared_task

from ratelimit_app import api

from .hooks import leave_mark


@shared_task(ignore_result=True)
def call_provider(seconds):
    with api.acquire("provider", "provider:main", timeout=30) as permit:
        start = time.time()
        time.sleep(seconds)
        mark = [permit.decision.readings[0].now, start, time.time(), os.getpid()]
    leave_mark(json.dumps(mark))
