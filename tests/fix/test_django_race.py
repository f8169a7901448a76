"""The usual fix of a race in Django: a decorator, an import, a lock and a migration, all run with the tests."""

import pytest

from tests.support.model import claim, revision

pytestmark = pytest.mark.real

MIGRATION = """\
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = {}
    operations = [{}]
"""
FIELDS = '[("id", models.AutoField(primary_key=True)), ("code", models.TextField())]'
ORDERS = """\
from shop.models import Order


def place(code):
    if Order.objects.filter(code=code).count() > 1:
        return None
    return Order.objects.create(code=code)
"""
TEST = """\
from django.test import TestCase

from shop.orders import place


class Placing(TestCase):
    def test_it(self):
        self.assertEqual(place("a").code, "a")
"""
FILES = {
    "manage.py": "import os, sys\nfrom django.core.management import execute_from_command_line\n"
    'os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")\nexecute_from_command_line(sys.argv)\n',
    "settings.py": 'SECRET_KEY = "x"\nINSTALLED_APPS = ["shop"]\n'
    'DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}\n',
    "shop/__init__.py": "",
    "shop/models.py": "from django.db import models\n\n\nclass Order(models.Model):\n    code = models.TextField()\n",
    "shop/orders.py": ORDERS,
    "shop/tests.py": TEST,
    "shop/migrations/__init__.py": "",
    "shop/migrations/0001_initial.py": MIGRATION.format([], f'migrations.CreateModel("Order", {FIELDS})'),
}


def locking(column):
    index = f'migrations.RunSQL("CREATE UNIQUE INDEX codes ON shop_order ({column})")'
    content = MIGRATION.format([("shop", "0001_initial")], index)
    return revision(
        ("def place(code):", "@transaction.atomic\ndef place(code):"),
        ("filter(code=code).count() > 1", "select_for_update().filter(code=code).exists()"),
        imports=["from django.db import transaction"],
        new_files=[{"path": "shop/migrations/0002_unique_code.py", "content": content}],
    )


def test_the_fix_is_offered_once_its_migration_runs(project, model):
    for name, text in FILES.items():
        project.write(name, text)
    said = claim("place", "return Order.objects.create(code=code)")
    model.on("critique", lambda request: {"findings": [] if "atomic" in request.user else [said]})
    model.on("revision", locking("no_such_column"), locking("code"))
    [finding] = project.review("shop/orders.py", "--suggest", "--run", "--no-sandbox").json["findings"]
    assert "It failed `tests`" in model.asked("revision")[-1].user
    assert (finding["patch"]["checks"]["tests"], finding["patch"]["added"]) == (
        "passed",
        ["shop/migrations/0002_unique_code.py"],
    )
    assert not (project.root / "shop/migrations/0002_unique_code.py").exists()
