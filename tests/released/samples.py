"""The code behind the recorded output. An edit to it changes the ids."""

from tests.support.model import claim, revision

PYPROJECT = '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload"\n'
CART = "def add(item, items=[]):\n    items.append(item)\n    return items\n"
AREA = "import math\n\n\ndef area(r):\n    return 3 * r * r\n"
AREA_FIXED = AREA.replace("3 *", "math.pi *")
GREET = """\
class Greeter:
    def greet(self):
        print("héllo 🙂", missing)
        print("héllo 🙂", missing)
        print('héllo 🙂', missing)
        print(
            "héllo 🙂",
            missing,
        )
        print(("héllo 🙂"), missing)  # a comment
        if missing:
            return f"{missing!r:>4}", 0XFF, missing


print(missing)
"""
KIND = 'def is_open(state):\n    return state == "new" or "open"\n'
CALLER = "def price(item, tax):\n    return item * tax\n\n\ndef total():\n    return price(1)\n"
DOUBLE = 'def double(n):\n    """\n    >>> double(3)\n    6\n    """\n    return n + 2\n'
HALF = "def half(n):\n    return n * 2\n"
TEST_HALF = "from half import half\n\n\ndef test_half():\n    assert half(8) == 4\n"
RUN = ("--run", "--no-sandbox")


def script_area(model, **fields):
    model.flags(claim("area", "3 * r", message="Pi is not 3", suggestion="Use math.pi", **fields))
    model.on("revision", revision(("3 * r", "math.pi * r")))
