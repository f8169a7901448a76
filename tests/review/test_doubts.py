"""Each kind of false finding is silent, and a true fault beside it is not."""

import venv

import pytest

# Made as Django, pandas and pydantic make theirs.
LIBRARIES = {
    "django/__init__.py": "",
    "django/db/__init__.py": "",
    "django/db/models.py": """
        class ModelBase(type):
            def __new__(cls, name, bases, attrs):
                made = super().__new__(cls, name, bases, attrs)
                setattr(made, "objects", attrs.get("manager"))
                return made
        class Model(metaclass=ModelBase):
            def save(self): ...
        class Field:
            def __init__(self, to=None, max_length=None): ...
        class CharField(Field): ...
        class IntegerField(Field): ...
        class ForeignKey(Field): ...
    """,
    "django/http.py": "class HttpRequest:\n    path = ''\n",
    "django/middleware.py": "def authenticate(request):\n    request.user = None\n",
    "pandas/__init__.py": """
        from collections.abc import Iterable
        from typing import Any
        class Index: ...
        class DatetimeIndex(Index):
            def tz_localize(self, zone): ...
        class DataFrame:
            index: Index
            def itertuples(self) -> Iterable[tuple[Any, ...]]: ...
    """,
    "schemas/__init__.py": """
        from typing import dataclass_transform
        @dataclass_transform(kw_only_default=True)
        class Meta(type): ...
        class Schema(metaclass=Meta): ...
    """,
    "yaml/__init__.py": "def safe_load(text): ...\n",
    "partial/__init__.py": "def public(): ...\ndef newer(): ...\n",
    "partial/__init__.pyi": "def public() -> None: ...\n",
}


@pytest.fixture
def application(project):
    venv.create(project.root / ".venv")
    packages = next(project.root.glob(".venv/lib/python*/site-packages"))
    for name, text in LIBRARIES.items():
        project.write(packages / name, text)
    return project


def severities(report):
    return [finding.severity for finding in report.findings]


def test_what_a_metaclass_makes_is_not_missing(application):
    report = application.check("""
        from django.db import models
        from django.http import HttpRequest
        class Shelf(models.Model):
            def load(self):
                return self.item_set, self.spares
        class Item(models.Model):
            name = models.CharField(max_length=80)
            price = models.IntegerField()
            count = models.IntegerField()
            shelf = models.ForeignKey("spares")
            def label(self) -> str:
                self.price = 3
                print(Item.objects.count(), self.name.upper(), self.price * self.count, len(self.name))
                print(self.shelf_id, self.shelf.floor, self.get_name_display())
                print(self.nmae, Item.objcts)
                #     ^^^^^^^^^ unknown-attribute
                #                ^^^^^^^^^^^ unknown-attribute
                self.save(1)
                #         ^ wrong-arguments
                return self.name
        def initials(items: list[Item], request: HttpRequest):
            names = [item.name for item in items]
            return [name[0] for name in names], request.user, request.pth
            #                                                 ^^^^^^^^^^^ unknown-attribute
    """)
    assert severities(report)[0] == "major"
    assert ["django-stubs" in note for note in report.notes] == [True]


def test_a_copy_of_a_field_is_not_taken_for_the_field(application):
    application.check("""
        from django.db import models
        class Item(models.Model):
            name = models.CharField(max_length=80)
        class Label:
            def __init__(self, item: Item):
                self.text = item.name
            def show(self):
                return self.text.upper(), len(self.text), self.txt
                #                                         ^^^^^^^^ unknown-attribute
    """)


def test_a_class_of_the_project_is_no_field_for_its_name(project):
    project.check("""
        class PlayingField:
            width = 1
        class Column:
            width = 1
        def size():
            print(PlayingField().widht)
            #     ^^^^^^^^^^^^^^^^^^^^ unknown-attribute
            print(Column().widht)
            #     ^^^^^^^^^^^^^^ unknown-attribute
    """)


def test_what_is_unpacked_may_hold_the_missing_arguments(project):
    project.check("""
        def area(width, height): ...
        def measure(sides=()):
            area(*sides)
            print(area(1))
            #     ^^^^^^^ wrong-arguments
    """)


def test_a_metaclass_that_declares_its_fields_is_believed_of_instances(application):
    report = application.check("""
        from schemas import Schema
        class Book(Schema):
            title: str
        def shown(book: Book):
            print(Book.title.desc(), Book())
            #                        ^^^^^^ wrong-arguments
            return book.name
            #      ^^^^^^^^^ unknown-attribute
    """)
    assert (severities(report), report.notes) == (["major", "major"], ())


def test_a_value_may_be_of_a_subclass_of_its_declared_type(application):
    application.check("""
        import pandas
        def total(frame: pandas.DataFrame, pair: tuple[int, int]):
            frame.index.tz_localize("UTC")
            for row in frame.itertuples():
                print(row.price, pair.price)
                #                ^^^^^^^^^^ unknown-attribute
                row.append(1)
                #^^^^^^^^^ unknown-attribute
            return frame.index.zone
            #      ^^^^^^^^^^^^^^^^ unknown-attribute
    """)


def test_a_function_inside_a_method_may_set_an_attribute(project):
    project.check("""
        class Job:
            def start(self, run):
                def finish():
                    self.result = 1
                run(finish)
        def report(job: Job):
            return job.result, job.colour
            #                  ^^^^^^^^^^ unknown-attribute
    """)


def test_a_base_or_a_mixin_may_count_on_the_classes_that_use_it(project):
    project.write("csv_report.py", "from code import Report\nclass Csv(Report):\n    def rows(self): ...\n")
    project.check("""
        class Report:
            def show(self):
                return self.rows(), self.columns()
                #                   ^^^^^^^^^^^^ unknown-attribute
        class Named:
            name = "a"
        class Greeting:
            def greet(self):
                return self.name
        class Person(Greeting, Named): ...
        class LoggingMixin:
            def log(self):
                return self.logger, self.lgo
                #                   ^^^^^^^^ unknown-attribute
    """)


def test_attributes_that_are_set_by_name_or_from_outside_are_not_missing(project):
    project.check("""
        class Record:
            def __init__(self, fields):
                self.source = None
                for name, value in fields.items():
                    setattr(self, name, value)
        class Job: ...
        def start(job: Job):
            job.started = True
        def show(record: Record, job: Job):
            print(record.anything, job.started, job.ended)
            #                                   ^^^^^^^^^ unknown-attribute
            return record.soruce
            #      ^^^^^^^^^^^^^ unknown-attribute
    """)


def test_a_module_may_make_its_names(project):
    project.check(
        """
        for colour in ("red", "green"):
            globals()[colour.upper()] = colour
        def paint(surface):
            print(RED, GREEN, surfce)
            #                 ^^^^^^ undefined-name
            return json.dumps(RED)
            #      ^^^^ undefined-name
        """,
        "colours.py",
    )
    project.check("""
        import colours
        from colours import GREEN
        print(globals()["x"], colours.RED, colours.piant, RED)
        #                                  ^^^^^^^^^^^^^ unknown-attribute
        #                                                 ^^^ undefined-name
    """)


def test_a_module_may_have_more_than_its_stub_or_this_system_shows(application):
    application.write(".gitignore", "shop/_version.py\n")
    application.write("shop/__init__.py", "")
    application.write("shop/fast.pyx", "")
    application.check("""
        import os, threading, partial
        import shop._version, shop.fast, shop.gone
        #                                ^^^^^^^^^ unknown-import
        if partial.newer():
            from yaml import only_in_the_next_version
        print(os.startfile, threading._register_atexit, partial.absent)
        #                                               ^^^^^^^^^^^^^^ unknown-attribute
    """)


def test_state_that_other_code_sets_up_is_not_none(application):
    report = application.check("""
        import re
        try:
            import yaml
        except ImportError:
            yaml = None
        class Loader:
            def __init__(self):
                assert yaml is not None
                self.cache: dict | None = None
            def open(self):
                self.cache = {}
            def load(self, text: str, keys: list[str]):
                print(yaml.safe_load(text), self.cache.keys(), yaml.safe_lod)
                #                                              ^^^^^^^^^^^^^ unknown-attribute
                print(re.match("a", text).group())
                #     ^^^^^^^^^^^^^^^^^^^^^^^^^ possible-none
                return keys.sort()[0]
                #      ^^^^^^^^^^^^^^ possible-none
    """)
    assert severities(report) == ["major", "minor", "major"]


def test_a_loose_hint_is_no_wrong_value(project):
    project.check("""
        def scale(sizes: list[float], times: int): ...
        def draw(options: dict[str, int | str], anything: object, counts: list[int], half: float):
            scale(counts, half)
            scale((1.0, 2.0), options["times"] + anything)
            scale([1.0], "2")
            #            ^^^ wrong-argument-type
            return ", ".join(counts)
            #      ^^^^^^^^^^^^^^^^^ wrong-argument-type
    """)


def test_a_signature_that_ty_cannot_know_is_not_held_against_a_call(project):
    project.check("""
        from collections import namedtuple
        Point = namedtuple("Point", "x y")
        Point.__new__.__defaults__ = (0,)
        Size = namedtuple("Size", "width height")
        def sizes():
            try:
                len(1, 2)
            except TypeError:
                return Point(1), Size(1)
                #                ^^^^^^^ wrong-arguments
    """)


def test_a_coroutine_that_an_async_function_returns_is_major(project):
    report = project.check("""
        from collections.abc import Awaitable
        from typing import Any
        async def fetch() -> dict:
            return {}
        async def cached_or_fresh(cached):
            return cached or fetch()
            #                ^^^^^^^ missing-await
        async def hinted(cached: dict | None) -> dict:
            return cached or fetch()
            #      ^^^^^^^^^^^^^^^^^ missing-await
        async def anything() -> Any:
            return fetch()
            #      ^^^^^^^ missing-await
        async def awaited(cached) -> Any:
            return cached or await fetch()
        async def later() -> Awaitable[dict]:
            return fetch()
        def handed_on() -> Any:
            return fetch()
    """)
    assert severities(report) == ["major"] * 3


@pytest.mark.parametrize("name", ["test_shop.py", "tests/mixins.py", "shop/tests.py"])
def test_in_a_test_only_what_stops_it_from_testing_is_reported(project, name):
    project.check(
        """
        import pickle, re
        async def save(): ...
        class Checks:
            def test_round_trip(self, data, mock, seen=[]):
                self.assertEqual(pickle.loads(data), re.match("a", "a").group(), len(1, 2))
                data.total
                mock.assert_called_once
                #^^^^^^^^^^^^^^^^^^^^^^ no-effect
                data == 3
                #^^^^^^^^ no-effect
                assert (data, "empty")
                #^^^^^^^^^^^^^^^^^^^^^ constant-condition
                return nope
                #      ^^^^ undefined-name
            async def test_saving(self):
                save()
                #^^^^^ unused-coroutine
        """,
        name,
    )


def test_a_teams_rule_holds_in_tests_unless_it_says_otherwise(project):
    rule = '[[rule]]\nid = "no-print"\nruff = ["T201"]\n'
    project.write("test_a.py", "print(1)\n")
    project.write(".reflect/critics/team.toml", rule)
    assert project.review().rules == ["no-print"]
    project.write(".reflect/critics/team.toml", f"tests = false\n{rule}")
    assert project.review().rules == []


def test_a_risky_call_is_major_when_a_caller_chooses_its_text(project):
    report = project.check("""
        import pickle
        TABLE = "users"
        def find(db, name, column, ids, limit: int):
            marks = ", ".join("?" for _ in ids)
            db.execute(f"SELECT * FROM {TABLE} WHERE id IN ({marks}) LIMIT {limit}", ids)
            db.execute(f"UPDATE users SET {column} = {name}(age)")
            #          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ sql-injection
            db.execute("SELECT * FROM users WHERE name = '" + name + "'")
            #          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ sql-injection
        class Cache:
            saved = b""
            def load(self, sent):
                print(pickle.loads(self.saved))
                #     ^^^^^^^^^^^^^^^^^^^^^^^^ unsafe-deserialization
                return pickle.loads(sent)
                #      ^^^^^^^^^^^^^^^^^^ unsafe-deserialization
    """)
    assert severities(report) == ["minor", "major", "minor", "major"]


def test_a_pattern_that_does_no_harm_where_it_stands_is_silent_or_minor(project):
    report = project.check("""
        import os
        import os
        class Form(dict):
            fields = ["name"]
            errors = []
            #        ^^ mutable-class-attribute
            def fail(self, known=[], more=[]):
                #                ^^ mutable-default
                #                         ^^ mutable-default
                self.errors.append(len(known))
                more.append(1)
        def tidy(rows, later, value):
            for index, row in enumerate(rows):
                rows[index] = sorted(row, key=lambda cell: cell * index)
                later.append(lambda: row)
                #                    ^^^ late-binding
            try:
                value.size
            except AttributeError:
                return value != value
    """)
    assert severities(report) == ["minor", "minor", "major", "major"]


def test_a_name_is_possibly_undefined_only_on_a_path_that_can_be_taken(project):
    project.check("""
        def report(rows, verbose, size):
            for row in rows:
                print(row)
            if verbose:
                started = 1
            if size > 9:
                label = "large"
            if verbose:
                print(started, row)
            print(label)
            #     ^^^^^ possibly-undefined
            return label
    """)


def test_gettext_may_install_the_underscore(project):
    project.write("greet.py", "print(_('Hello'), nope)\n")
    assert project.review().rules == ["undefined-name", "undefined-name"]
    project.write("main.py", "import gettext\ngettext.install('shop')\n")
    assert project.review().rules == ["undefined-name"]


def test_everyday_idioms_are_not_misuse(project):
    project.check("""
        import re
        from collections.abc import Callable
        def ready() -> bool: ...
        def retry(text: str, callback: Callable[[], None], errors: list[Exception]):
            print(re.sub("a", "b", text, 1), text.strip("```"))
            print(text.lstrip("www."))
            #          ^^^^^^^^^^^^^^ misused-call
            if callback:
                callback()
            if ready:
            #  ^^^^^ uncalled-function
                return
            last = None
            for error in errors:
                last = error
            raise last
    """)


def test_python_holds_a_name_or_a_list_to_no_one_type(project):
    report = project.check("""
        import argparse
        def parse(names: str, rows: list[int], parser: argparse.ArgumentParser):
            names = names.split()
            names.append("last")
            command = ["ls"]
            command.append(None)
            return parser._not_in_the_stub, rows["first"]
            #                               ^^^^ wrong-argument-type
    """)
    assert severities(report) == ["major"]


def test_a_folder_named_after_a_dependency_is_not_that_package(project):
    project.write("requirements.txt", "alembic==1.13\n")
    project.write("alembic/env.py", "")
    project.write("app/main.py", "")
    report = project.check("""
        from alembic import op
        from app import gone
        #               ^^^^ unknown-import
    """)
    assert ["alembic" in note for note in report.notes] == [True]


def test_a_float_is_not_taken_for_an_int(project):
    project.write("pyproject.toml", '[project]\nrequires-python = ">=3.10"\n')
    project.check("""
        import math
        def is_square(n: int) -> bool:
            return math.sqrt(n).is_integer() or math.sqrt(n).is_whole()
            #                                   ^^^^^^^^^^^^^^^^^^^^^ unknown-attribute
    """)


def test_a_union_that_is_unpacked_is_not_taken_for_one_of_its_members(project):
    report = project.check("""
        from collections.abc import Sequence
        Numbers = Sequence[float] | float
        def scaled(values: Numbers) -> Numbers: ...
        def maybe() -> tuple[int, int] | None: ...
        def count() -> int: ...
        def ends(rows: list[Numbers], sizes: list[int]):
            low, high = scaled([0.0, 1.0])
            print([a + b for a, b in rows], low, high)
            x, y = maybe()
            #      ^^^^^^^ possible-none
            c, d = count()
            #      ^^^^^^^ unsupported-operation
            for e, f in sizes:
                #       ^^^^^ unsupported-operation
                print(e, f, x, y, c, d)
    """)
    assert severities(report) == ["minor", "major", "major"]


def test_containers_take_items_of_any_type(project):
    report = project.check("""
        def grow(names: list[str], ids: set[int], ages: dict[str, int], texts: dict[int, str]):
            names += ids
            ages |= texts
            return names - ids
            #      ^^^^^^^^^^^ unsupported-operation
        def is_older(one: tuple[int | str, ...], other: tuple[int | str, ...]):
            return one < other
            #      ^^^^^^^^^^^ unsupported-operation
    """)
    assert severities(report) == ["major", "minor"]
