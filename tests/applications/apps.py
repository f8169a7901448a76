"""Small applications, laid out as their frameworks' own templates do."""

PRICES = """
    def total(prices, percent_off):
        return sum(prices) * (100 - percent_off) // 100
    """
BUG = ("(100 - percent_off)", "(100 + percent_off)")

DJANGO = {
    "manage.py": """
        import os
        import sys

        if __name__ == "__main__":
            os.environ.setdefault("DJANGO_SETTINGS_MODULE", "site_config.settings")
            from django.core.management import execute_from_command_line

            execute_from_command_line(sys.argv)
        """,
    "site_config/__init__.py": "",
    "site_config/settings.py": """
        from pathlib import Path

        BASE_DIR = Path(__file__).resolve().parent.parent
        INSTALLED_APPS = ["shop"]
        ROOT_URLCONF = "site_config.urls"
        DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "db.sqlite3"}}
        """,
    "site_config/urls.py": """
        from django.urls import path

        from shop import views

        urlpatterns = [path("total/", views.basket)]
        """,
    "shop/__init__.py": "",
    "shop/prices.py": PRICES,
    "shop/models.py": """
        from django.db import models


        class Item(models.Model):
            price = models.IntegerField()
        """,
    "shop/views.py": """
        from django.http import JsonResponse

        from shop.models import Item
        from shop.prices import total


        def basket(request):
            return JsonResponse({"total": total([item.price for item in Item.objects.all()], 10)})
        """,
}
DJANGO_TESTS = """
    from django.test import TestCase

    from shop.models import Item


    class BasketTests(TestCase):
        @classmethod
        def setUpTestData(cls):
            Item.objects.create(price=200)

        def test_total(self):
            Item.objects.create(price=100)
            self.assertEqual(self.client.get("/total/").json()["total"], 270)

        def test_each_test_starts_alike(self):
            self.assertEqual(Item.objects.count(), 1)
    """
DJANGO_PYTESTS = """
    import pytest

    from shop.models import Item


    @pytest.mark.django_db
    def test_total(client):
        Item.objects.create(price=300)
        assert client.get("/total/").json()["total"] == 270


    def test_each_test_starts_alike(db):
        assert Item.objects.count() == 0
    """
POSTGRES_SETTINGS = """
    import os

    from dotenv import load_dotenv

    load_dotenv()
    INSTALLED_APPS = ["shop"]
    ROOT_URLCONF = "site_config.urls"
    DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
    DATABASES = {
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "shop",
            "USER": "shop",
            "PASSWORD": os.environ["DB_PASSWORD"],
            "HOST": "localhost",
            "PORT": os.environ["DB_PORT"],
        }
    }
    """

FASTAPI = {
    "pyproject.toml": '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload -p anyio -p asyncio"\n',
    "shop/__init__.py": "",
    "shop/prices.py": PRICES,
    "shop/main.py": """
        from fastapi import FastAPI
        from sqlalchemy import Column, Integer, MetaData, Table, select
        from sqlalchemy.ext.asyncio import create_async_engine
        from sqlalchemy.pool import NullPool

        from shop.prices import total

        engine = create_async_engine("sqlite+aiosqlite:///./shop.db", poolclass=NullPool)
        items = Table("items", MetaData(), Column("price", Integer))
        app = FastAPI()


        @app.get("/total")
        async def basket():
            async with engine.connect() as connection:
                return total(await connection.scalars(select(items.c.price)), 10)


        @app.get("/health")
        async def health():
            return "ok"
        """,
    "tests/conftest.py": """
        import pytest
        import sqlalchemy
        from fastapi.testclient import TestClient

        from shop.main import app, items


        @pytest.fixture(scope="session")
        def client():
            with sqlalchemy.create_engine("sqlite:///./shop.db").begin() as connection:
                items.drop(connection, checkfirst=True)
                items.create(connection)
                connection.execute(items.insert().values(price=300))
            with TestClient(app) as client:
                yield client


        @pytest.fixture
        def anyio_backend():
            return "asyncio"
        """,
    "tests/test_api.py": """
        import httpx
        import pytest


        def test_health(client):
            assert client.get("/health").json() == "ok"


        def test_total(client):
            assert client.get("/total").json() == 270


        async def fetched(client, path):
            transport = httpx.ASGITransport(client.app)
            async with httpx.AsyncClient(transport=transport, base_url="http://shop") as inner:
                return (await inner.get(path)).json()


        @pytest.mark.anyio
        async def test_total_with_anyio(client):
            assert await fetched(client, "/total") == 270


        @pytest.mark.asyncio
        async def test_total_with_asyncio(client):
            assert await fetched(client, "/total") == 270
        """,
}


def member(name, uses=None):
    needs = f'dependencies = ["{uses}"]\n[tool.uv.sources]\n{uses} = {{ workspace = true }}\n' if uses else ""
    build = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    return f'[project]\nname = "{name}"\nversion = "1"\nrequires-python = ">=3.11"\n{needs}{build}'


WORKSPACE = {
    "pyproject.toml": '[tool.uv.workspace]\nmembers = ["packages/*"]\n',
    ".gitignore": ".venv\n",
    "packages/shop/pyproject.toml": member("shop"),
    "packages/shop/src/shop/__init__.py": "",
    "packages/shop/src/shop/prices.py": PRICES,
    "packages/shop/tests/__init__.py": "",
    "packages/shop/tests/test_it.py": """
        from shop.prices import total


        def test_no_discount():
            assert total([100], 0) == 100
        """,
    "packages/till/pyproject.toml": member("till", uses="shop"),
    "packages/till/src/till/__init__.py": """
        from shop.prices import total


        def receipt(prices):
            return f"total {total(prices, 10)}"
        """,
    "packages/till/tests/__init__.py": "",
    "packages/till/tests/test_it.py": """
        from till import receipt


        def test_receipt():
            assert receipt([300]) == "total 270"
        """,
}


def write_all(project, files):
    for name, text in files.items():
        project.write(name, text)


def plant(project, name="shop/prices.py"):
    project.write(name, project.read(name).replace(*BUG))


def reproduced(run):
    findings = [f for f in run.json["findings"] if f["grounding"] == "reproduced"]
    return [(finding["rule"], finding["symbol"]) for finding in findings]


def problems(run):
    return " ".join(failure["message"] for failure in run.json["failures"])
