"""A generated Django application: ten apps with models, migrations, forms, views, templates and 300 tests."""

import subprocess
import sys

from tests.applications.apps import DJANGO
from tests.support.projects import Folder

APPS = [f"shop{number}" for number in range(10)]
CASES = 5
SETTINGS = f"""
    SECRET_KEY = "x"
    ROOT_URLCONF = "site_config.urls"
    DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
    DATABASES = {{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}}}
    PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    CONTRIB = ["admin", "auth", "contenttypes", "sessions", "messages"]
    INSTALLED_APPS = [*(f"django.contrib.{{name}}" for name in CONTRIB), *{APPS}]
    MIDDLEWARE = [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ]
    PROCESSORS = [
        "django.template.context_processors.request",
        "django.contrib.auth.context_processors.auth",
        "django.contrib.messages.context_processors.messages",
    ]
    TEMPLATES = [
        {{
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "DIRS": ["templates"],
            "APP_DIRS": True,
            "OPTIONS": {{"context_processors": PROCESSORS}},
        }}
    ]
    """
URLS = f"""
    from django.contrib import admin
    from django.urls import include, path

    urlpatterns = [path("admin/", admin.site.urls), *(path(f"{{a}}/", include(f"{{a}}.urls")) for a in {APPS})]
    """
BASE = "<title>Shop</title>\n<p>{{ user.username }}</p>\n{% block content %}{% endblock %}\n"
APP = {
    "__init__.py": "",
    "tests/__init__.py": "",
    "models.py": """
        from django.conf import settings
        from django.db import models


        class Order(models.Model):
            owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
            title = models.CharField(max_length=80)
            percent_off = models.IntegerField(default=0)

            def total(self):
                gross = sum(line.price for line in Line.objects.filter(order=self))
                return gross * (100 - self.percent_off) // 100

            def postage(self):
                return 0 if self.total() >= 5000 else 400

            def points(self):
                return min(self.total() // 100, 500)


        class Line(models.Model):
            order = models.ForeignKey(Order, models.CASCADE)
            price = models.IntegerField()
        """,
    "admin.py": """
        from django.contrib import admin

        from APP.models import Line, Order

        admin.site.register([Order, Line])
        """,
    "views.py": """
        from django.contrib.auth.decorators import login_required
        from django.forms import modelform_factory
        from django.shortcuts import get_object_or_404, redirect, render

        from APP.models import Order

        OrderForm = modelform_factory(Order, fields=["title", "percent_off"])


        @login_required
        def orders(request):
            return render(request, "APP/orders.html", {"orders": Order.objects.filter(owner=request.user)})


        @login_required
        def edit(request, pk):
            form = OrderForm(request.POST or None, instance=get_object_or_404(Order, pk=pk, owner=request.user))
            if form.is_valid():
                form.save()
                return redirect("/APP/")
            return render(request, "APP/edit.html", {"form": form})
        """,
    "urls.py": """
        from django.urls import path

        from APP import views

        urlpatterns = [path("", views.orders), path("<int:pk>/", views.edit)]
        """,
    "templates/APP/orders.html": """
        {% extends "base.html" %}
        {% block content %}
        {% for order in orders %}<p>{{ order.title }}: {{ order.total }} + {{ order.postage }}</p>{% endfor %}
        {% endblock %}
        """,
    "templates/APP/edit.html": """
        {% extends "base.html" %}
        {% block content %}<form method="post">{% csrf_token %}{{ form }}</form>{% endblock %}
        """,
}
TEST_CLASS = """
    from django.contrib.auth.models import User
    from django.test import TestCase

    from APP.models import Line, Order


    class Tests(TestCase):
        def setUp(self):
            self.user = User.objects.create_user("ann")
            self.client.force_login(self.user)
            self.orders = [Order.objects.create(owner=self.user, title=f"Order {n}") for n in range(5)]
            for order in self.orders:
                Line.objects.create(order=order, price=1000)
    """
TESTS = {
    "models": {
        "total": "self.assertEqual(self.orders[CASE].total(), 1000)",
        "postage": "self.assertEqual(self.orders[CASE].postage(), 400)",
        "points": "self.assertEqual(self.orders[CASE].points(), 10)",
    },
    "views": {
        "list": 'self.assertContains(self.client.get("/APP/"), "Order CASE: 1000 + 400")',
        "form": 'self.assertContains(self.client.get(f"/APP/{self.orders[CASE].pk}/"), "Order CASE")',
        "save": 'self.assertRedirects(self.client.post(f"/APP/{self.orders[CASE].pk}/", '
        '{"title": "New", "percent_off": 5}), "/APP/")',
    },
}
TEST_COUNT = len(APPS) * CASES * sum(map(len, TESTS.values()))


def case_file(app, bodies):
    """A TestCase with a method for each name and statement."""
    methods = (f"\n        def test_{name}(self):\n            {body}\n" for name, body in bodies.items())
    return (TEST_CLASS.rstrip(" ") + "".join(methods)).replace("APP", app)


def application(root):
    folder = Folder(root)
    shared = {"site_config/settings.py": SETTINGS, "site_config/urls.py": URLS, "templates/base.html": BASE}
    shared |= {"manage.py": DJANGO["manage.py"], "site_config/__init__.py": ""}
    for name, text in {**shared, ".gitignore": "__pycache__\ndb.sqlite3\n"}.items():
        folder.write(name, text)
    for app in APPS:
        for name, text in APP.items():
            folder.write(f"{app}/{name}".replace("APP", app), text.replace("APP", app))
        for subject, bodies in TESTS.items():
            cases = {
                f"{n}_{i}": body.replace("CASE", str(i)) for n, body in bodies.items() for i in range(CASES)
            }
            folder.write(f"{app}/tests/test_{subject}.py", case_file(app, cases))
    subprocess.run([sys.executable, "manage.py", "makemigrations", "-v0", *APPS], cwd=root, check=True)
    folder.commit()
    return folder
