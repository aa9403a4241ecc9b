from django.db import models


class CounterState(models.Model):
    """The table of the database store, which uses it through connections and SQL of its own."""

    id = models.CharField(primary_key=True, max_length=32)  # A digest of the counter's key.
    state = models.BinaryField()
    expiry = models.BigIntegerField()

    class Meta:
        default_permissions = ()
