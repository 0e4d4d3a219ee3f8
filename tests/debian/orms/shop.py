"""What Django writes for everyday work. Prints how often it ran each kind of statement, by a pattern of its text."""

import json
import sys
from collections import Counter

import django
from django.conf import settings
from django.db import connection, models, transaction

TENANTS = 30

settings.configure(
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "postgres",
            "USER": "postgres",
            "HOST": "127.0.0.1",
            "PORT": sys.argv[1],
            "OPTIONS": {"application_name": "shop"},
        }
    },
    USE_TZ=False,
    TIME_ZONE="UTC",
)
django.setup()


class Order(models.Model):
    id = models.AutoField(primary_key=True)
    code = models.CharField(max_length=40)
    day = models.DateField()

    class Meta:
        app_label = "shop"
        db_table = "orders"


def new_orders(count):
    return [Order(code=f"c{number}", day="2024-01-01") for number in range(count)]


runs = Counter()
for tenant in range(TENANTS):
    # Each connection has another port, which pgbouncer adds to the application's name.
    connection.close()
    for turn in range(5):
        length = 2 + 5 * tenant + turn
        with transaction.atomic():
            connection.cursor().execute(f"SET LOCAL search_path = tenant_{tenant}")
            orders = Order.objects.bulk_create(new_orders(length))
            runs["^INSERT .* VALUES .*, \\.\\.\\. RETURNING"] += 1

            list(Order.objects.filter(id__in=range(length), code="c1"))
            runs["^SELECT .* IN \\(\\$\\d, \\.\\.\\.\\)"] += 1

            Order.objects.bulk_update(orders, ["code"])
            runs["^UPDATE .*CASE WHEN .* WHERE"] += 1

            assert len(list(Order.objects.order_by("day").iterator(chunk_size=50))) >= length
            runs["^SELECT .* ORDER BY .*day"] += 1

            # This is last, so the transaction's commit is its own.
            with transaction.atomic():
                new_orders(1)[0].save()
            runs["^INSERT .* VALUES \\([^.]*\\) RETURNING"] += 1
            runs["^SAVEPOINT"] += 1
            runs["^RELEASE"] += 1
print(json.dumps(runs))
