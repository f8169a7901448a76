"""`--diff` judges only the files that a change can reach, and still finds what it breaks in them."""

import json
import subprocess
import sys

import pytest

from reflect_lsp.languages.python.tools.ty import Ty

CORE = """
from typing import TypeVar

T = TypeVar("T")
LIMIT = 5


def first(items: list[T]) -> T: ...


def price(item: str) -> int:
    return len(item)


class Cart:
    def __init__(self) -> None:
        owner = "me"
        self.owner = owner

    def __getitem__(self, index: int) -> int:
        return 0

    def total(self) -> int:
        return 1

    def close(self) -> None:
        pass
"""
# The user's file never spells `core`.
BETWEEN = """
from shop.core import LIMIT, Cart, first
from shop.core import price as cost

MOST = LIMIT
BY_NAME = {"price": cost}
ONE = first([1])


def make() -> Cart:
    return Cart()


class Big(Cart):
    pass


class Till:
    def __init__(self) -> None:
        new = make()
        self.cart = new
        self.add_up = new.total


class Asserting:
    def __init__(self, given: object) -> None:
        assert isinstance(given, Cart)
        self.cart = given


class Importing:
    def __init__(self) -> None:
        from shop.core import Cart as Basket

        self.cart = Basket()


class Nesting:
    def __init__(self) -> None:
        def fetch() -> Cart:
            return Cart()

        self.cart = fetch()


class Decorating:
    def __init__(self) -> None:
        @staticmethod
        def fetch() -> Cart:
            return Cart()

        self.cart = fetch()
"""
USE = "\n\n\ndef use():\n    return {}\n"
CLOSING = """from typing import Protocol

from shop.between import Big


class Closing(Protocol):
    def close(self) -> None: ...


def end(thing: Closing) -> None: ..."""
BREAKS = {
    "another name": ("item: str)", "item: str, tax: int)", "from shop.between import cost", "cost('a')"),
    "a constant": ("LIMIT = 5", "LIMIT = '5'", "from shop.between import MOST", "MOST + 1"),
    "a result": ("total(self) -> int:\n        return 1", "total(self) -> None:\n        pass",
                 "from shop.between import make", "make().total() + 1"),
    "a method": ("total(self)", "total(self, tax)", "from shop.between import Till", "Till().cart.total()"),
    "an operator": ("__getitem__", "item", "from shop.between import Big", "Big()[0]"),
    "a constructor": ("__init__(self)", "__init__(self, size)", "from shop import between", "between.Big()"),
    "an attribute": ('owner = "me"', "owner = 3", "from shop.between import make", "make().owner.upper()"),
    "a protocol": ("def close", "def shut", CLOSING, "end(Big())"),
    "a protocol's signature": ("close(self)", "close(self, when)", CLOSING, "end(Big())"),
    "a table": ("item: str)", "item: str, tax: int)", "from shop.between import BY_NAME", "BY_NAME['price']('a')"),
    "a callback": ("total(self)", "total(self, tax)", "from shop.between import Till", "Till().add_up()"),
    "an assertion": ("total(self)", "total(self, tax)",
                     "from shop.between import Asserting", "Asserting(0).cart.total()"),
    "an inner import": ("total(self)", "total(self, tax)",
                        "from shop.between import Importing", "Importing().cart.total()"),
    "a decorated inner function": ("total(self)", "total(self, tax)",
                                   "from shop.between import Decorating", "Decorating().cart.total()"),
    "an inner function": ("total(self)", "total(self, tax)",
                          "from shop.between import Nesting", "Nesting().cart.total()"),
    "a type variable": ("first(items: list[T])", "first(items: T)", "from shop.between import ONE", "ONE + 1"),
    "a new name": ("LIMIT = 5", "LIMIT = 5\nmax = 3", "from shop.everything import *", "max(1, 2)"),
    "a star": ("item: str)", "item: str, tax: int)", "from shop.everything import price", "price('a')"),
    "its package": ("item: str)", "item: str, tax: int)", "from . import price", "price('a')"),
}  # fmt: skip
# Each holds the edit, the file between, and what the user does with that.
DETOURS = {
    "a module's other name": ("list[T])", "list[T], n)", "from shop import core as api", "between.api.first([1])"),
    "a module in a variable": ("LIMIT = 5", "", "from shop import core\napi = core", "between.api.LIMIT"),
    "a value from there": ("LIMIT = 5", "LIMIT = '5'", "from shop import core as api",
                           "between.api.LIMIT + 1"),
    "a module in a table": ("list[T])", "list[T], n)", "from shop import core\nALL = (core,)",
                            "between.ALL[0].first([1])"),
    "a module's __getattr__": ("total(self)", "total(self, tax)",
                               "from shop.core import Cart\ndef __getattr__(name) -> Cart: return Cart()",
                               "between.any_name.total()"),
}  # fmt: skip


@pytest.fixture
def shop(branch):
    def start(**more):
        files = {"core": CORE, "between": BETWEEN, "everything": "from shop.core import *\n"}
        files |= {"__init__": "from .core import price\n", "apart": "def total():\n    return 1\n", **more}
        return branch({f"shop/{name}.py": text for name, text in files.items()})

    return start


@pytest.fixture
def judged(monkeypatch):
    """The names of the files that ty is asked about."""
    names, check = set(), Ty.check

    async def noting(self, snapshots, *rest):
        names.update(snapshot.path.stem for snapshot in snapshots)
        return await check(self, snapshots, *rest)

    monkeypatch.setattr(Ty, "check", noting)
    return names


@pytest.mark.parametrize("through", BREAKS)
def test_a_user_that_is_broken_from_afar_is_found(shop, through):
    old, new, imports, call = BREAKS[through]
    project = shop(user=imports + USE.format(call))
    project.write("shop/core.py", CORE.replace(old, new))
    findings = project.review("--diff", "main").json["findings"]
    assert ("shop/user.py", "use") in [(finding["path"], finding["symbol"]) for finding in findings]


@pytest.mark.parametrize("through", DETOURS)
def test_a_user_that_is_broken_by_a_detour_is_found(shop, through):
    old, new, between, call = DETOURS[through]
    project = shop(between=between, user="from shop import between" + USE.format(call))
    project.write("shop/core.py", CORE.replace(old, new))
    findings = project.review("--diff", "main").json["findings"]
    assert ("shop/user.py", "use") in [(finding["path"], finding["symbol"]) for finding in findings]


@pytest.mark.parametrize(
    "member",
    ["def step(self): ...", "step = print", "def __init__(self):\n        self.step = print"],
)
def test_a_base_class_that_counts_on_a_lost_member_is_found(shop, member):
    base = "class Job:\n    def run(self):\n        return self.step()\n"
    subclass = f"from shop.base import Job\n\n\nclass Sale(Job):\n    {member}\n"
    project = shop(base=base, sale=subclass, **{f"other{n}": "step = 1\n" for n in range(70)})
    project.write("shop/sale.py", subclass.replace("step", "advance"))
    findings = project.review("--diff", "main").json["findings"]
    assert [(finding["path"], finding["symbol"]) for finding in findings] == [("shop/base.py", "Job.run")]


JOB = "class Job:\n    def run(self):\n        return self.step()\n"
SALE = "from shop.user import Job\nclass Sale(Job):\n    def step(self): ...\n"
MODELS = """class Meta(type): ...
class User(metaclass=Meta): ...
def use(user: User):
    return user.bought
"""
# Each holds the user, the file that excuses what the user reads, and an edit of that file.
EXCUSES = {
    "a namesake stays": (JOB, SALE + "class Other:\n    def step(_): ...\n", "step(self)", "go(self)"),
    "the base changes": (JOB, SALE, "(Job)", ""),
    "a slot": (JOB, SALE.replace("def step(self): ...", "__slots__ = ('step',)"), "step", "go"),
    "setattr": (JOB, "def start(job):\n    setattr(job, 'step', print)\n", "step", "go"),
    "another object": (JOB, "def start(job, x):\n    job.step = x.step = print\n", "job.step = ", ""),
    "a relation's name": (MODELS, "user = dict(related_name='bought')\n", "bought", "paid"),
    "a query's column": (MODELS, "def query(users):\n    users.annotate(bought=1)\n", "bought", "paid"),
    "gettext": ("print(_('Hello'))\n", "import gettext\ngettext.install('shop')\n", "install", "find"),
}


@pytest.mark.parametrize("excuse", EXCUSES)
def test_a_user_that_loses_its_excuse_is_found(shop, excuse):
    user, other, old, new = EXCUSES[excuse]
    project = shop(user=user, other=other)
    project.write("shop/other.py", other.replace(old, new))
    assert [f["path"] for f in project.review("--diff", "main").json["findings"]] == ["shop/user.py"]


def test_a_base_class_that_counts_on_a_deleted_file_is_found(shop):
    project = shop(user=JOB, sale=SALE)
    (project.root / "shop/sale.py").unlink()
    assert [f["path"] for f in project.review("--diff", "main").json["findings"]] == ["shop/user.py"]


@pytest.mark.parametrize("passing", ["from first import core", "from first import api as core"])
def test_a_module_is_followed_through_any_number_of_files(branch, passing):
    files = {"shop/__init__.py": "", "shop/core.py": CORE, "second.py": f"{passing}\n"}
    files |= {"first.py": "from shop import core\napi = core\n"}
    project = branch(files | {"user.py": "from second import core" + USE.format("core.price('a')")})
    project.write("shop/core.py", CORE.replace("item: str)", "item: str, tax: int)"))
    assert [f["path"] for f in project.review("--diff", "main").json["findings"]] == ["user.py"]


def test_a_package_that_made_way_for_a_plain_file_is_lost(branch):
    project = branch({"prices/tax.py": "RATE = 1\n", "user.py": "from prices.tax import RATE\n"})
    project.git("rm", "-r", "prices")
    project.write("prices", "They are in the database now.\n")
    assert project.review("--diff", "main").rules == ["unknown-import"]


def test_a_keyword_that_another_file_still_writes_reaches_no_reader(shop, judged):
    query = "def query(users):\n    users.annotate(bought=1)\n"
    project = shop(user=MODELS, first=query, second=query)
    project.write("shop/first.py", query.replace("bought", "paid"))
    assert (project.review("--diff", "main").code, judged) == (0, {"first"})


def test_a_reader_of_an_attribute_that_a_function_no_longer_sets_is_found(shop):
    start = "from shop.core import Cart\n\n\ndef start(cart: Cart):\n    cart.started = True\n"
    project = shop(start=start, user="from shop.core import Cart" + USE.format("Cart().started"))
    project.write("shop/start.py", start.replace("cart.started = True", "print(cart)"))
    findings = project.review("--diff", "main").json["findings"]
    assert [(finding["path"], finding["symbol"]) for finding in findings] == [("shop/user.py", "use")]


@pytest.mark.parametrize(
    ("old", "new", "files"),
    [
        ("return len(item)", "return len(item) + 1", {"core"}),
        ("LIMIT = 5", "LIMIT = 5\nNEW = 6  # More.", {"core", "everything"}),
        ('owner = "me"', 'print("new")\n        owner = "me"', {"core"}),
        ("LIMIT = 5", "LIMIT = 6", {"core", "between", "everything"}),
    ],
)
def test_a_file_that_the_change_cannot_reach_is_not_judged(shop, judged, old, new, files):
    project = shop()
    project.write("shop/core.py", CORE.replace(old, new))
    assert project.review("--diff", "main").code == 0
    assert judged == files


def test_settings_reach_every_file(shop, judged):
    project = shop()
    project.write("pyproject.toml", "[project]\nname = 'shop'\nrequires-python = '>=3.9'\n")
    assert project.review("--diff", "main").code == 0
    assert "apart" in judged


def test_an_edit_reaches_a_language_of_which_no_file_changed(project):
    """Only a process of its own has not loaded that language yet."""
    cell = {"cell_type": "code", "source": "from core import price\nprice('a')"}
    project.write("report.ipynb", json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4}))
    project.write("core.py", "def price(item): ...\n")
    project.commit()
    project.write("core.py", "def price(item, tax): ...\n")
    script = "import reflect_lsp; print(*(f.rule for f in reflect_lsp.review('.', diff='HEAD').findings))"
    for _ in ("cold", "cached"):
        assert subprocess.check_output([sys.executable, "-c", script], text=True) == "wrong-arguments\n"
