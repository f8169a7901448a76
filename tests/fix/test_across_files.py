"""A fix that edits several files is checked, shown and written as one."""

import json

import pytest

import reflect_lsp
from reflect_lsp.store import writing
from tests.support.model import claim
from tests.support.projects import user_settings

CART = """\
from shop.tax import taxed


def total(net: int, country: str) -> int:
    return taxed(net)
"""
TAX = """\
TOKEN = "ghp_0123456789abcdefghijABCDEFGHIJ"


def taxed(net: int) -> int:
    rate = 20  # per cent
    return net + net * rate // 100 if TOKEN else net


def unrelated() -> int:
    return 7
"""
BILL = "from shop.tax import taxed\n\n\ndef bill() -> int:\n    return taxed(5)\n"
TEST = "from shop.cart import total\n\n\ndef test_home():\n    assert total(100, 'uk') == 120\n"
CALL = {"quote": "taxed(net)", "replacement": "taxed(net, country)"}


def in_tax(quote, replacement, path="shop/tax.py"):
    return {"path": path, "quote": quote, "replacement": replacement}


def parameters(text):
    return in_tax("def taxed(net: int)", f"def taxed({text})")


PARAMETER = parameters('net: int, country: str = "uk"')
RATE = in_tax("rate = 20", 'rate = 20 if country == "uk" else 0')
GOOD = (CALL, PARAMETER, RATE)
NEW_CART = CART.replace("taxed(net)", "taxed(net, country)")
NEW_TAX = TAX.replace(PARAMETER["quote"], PARAMETER["replacement"]).replace("rate = 20", RATE["replacement"])


@pytest.fixture
def shop(project, model):
    project.write("pyproject.toml", '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload"\n')
    for name, text in {"__init__": "", "cart": CART, "tax": TAX, "bill": BILL}.items():
        project.write(f"shop/{name}.py", text)
    project.write("tests/test_cart.py", TEST)
    flag(model, "assert total(100, 'us') == 100")
    model.on("revision", {"edits": GOOD})
    return project


def flag(model, witness):
    said = claim("total", "return taxed(net)", witness=witness, message="It ignores the country")
    model.on("critique", lambda request: {"findings": [said] if said["quote"] in request.user else []})


def texts(shop):
    return shop.read("shop/cart.py"), shop.read("shop/tax.py")


def test_every_format_carries_both_files_or_neither_and_a_rerun_asks_nothing(shop, model):
    outputs = [f"--output={name}=out.{name}" for name in ("sarif", "markdown", "text", "rdjson")]
    [finding] = shop.review("shop/cart.py", "--suggest", *outputs).json["findings"]
    assert finding["fix"] is None and list(finding["patch"]["files"]) == ["shop/cart.py", "shop/tax.py"]
    assert "changes the parameters of `taxed`" in finding["patch"]["notes"][0]
    changes = json.loads(shop.read("out.sarif"))["runs"][0]["results"][0]["fixes"][0]["artifactChanges"]
    assert [change["artifactLocation"]["uri"] for change in changes] == ["shop/cart.py", "shop/tax.py"]
    for name in ("out.text", "out.markdown"):
        assert all(
            part in shop.read(name) for part in ("shop/tax.py", CALL["replacement"], RATE["replacement"])
        )
    assert not json.loads(shop.read("out.rdjson"))["diagnostics"][0].get("suggestions")
    [asked] = model.asked("revision")
    assert "rate = 20" in asked.user and "ghp_" not in asked.user and "test_home" not in asked.user

    count = len(model.requests)
    shop.write("shop/tax.py", "import os\n\n" + TAX)
    [again] = reflect_lsp.review("shop/cart.py", suggest=True).findings
    assert again.patch.patch.files[1].after.text == "import os\n\n" + NEW_TAX and len(model.requests) == count


def test_a_cached_fix_follows_its_file_to_a_new_name_and_not_to_a_copy(shop, model):
    shop.write("tests/test_cart.py", "")
    model.on("revision", {"edits": (CALL | {"path": "shop/cart.py"}, PARAMETER, RATE)})
    shop.review("shop/cart.py", "--suggest")
    (shop.root / "shop/cart.py").rename(shop.root / "shop/basket.py")
    [finding] = shop.review("shop/basket.py", "--suggest").json["findings"]
    assert len(model.asked("revision")) == 1
    assert list(finding["patch"]["files"]) == ["shop/basket.py", "shop/tax.py"]

    shop.write("shop/cart.py", CART)
    shop.write("shop/copy.py", CART)
    model.on("revision", {"declined": "It is a copy"})
    [finding] = shop.review("shop/copy.py", "--suggest").json["findings"]
    assert (finding["patch"], len(model.asked("revision"))) == (None, 2)


def test_a_quote_in_another_file_may_run_over_a_blank_line(shop, model):
    shop.write("shop/tax.py", TAX.replace("cent\n", "cent\n\n"))
    both = in_tax("20  # per cent\n\n    return net +", "len(country)  # per cent\n\n    return 0 + net +")
    model.on("revision", {"edits": (CALL, PARAMETER, both)})
    [finding] = reflect_lsp.review("shop/cart.py", suggest=True).findings
    assert both["replacement"] in finding.patch.patch.files[1].after.text


BAD = {
    "the flagged statement stays": ((PARAMETER, RATE), "leaves the flagged code"),
    "a caller breaks": ((CALL, parameters("net: int, country: str"), RATE), "shop/bill.py:5"),
    "a parameter moves": ((CALL, parameters('country: str = "uk", net: int = 0')), "moves a parameter"),
    "a unit that was not shown": ((*GOOD, in_tax("return 7", "return 8")), "not in the code shown"),
    "a test": (
        (*GOOD, in_tax("== 120", "== 100", "tests/test_cart.py")),
        "not the path of a file that was shown",
    ),
    "a lost comment": ((CALL, PARAMETER, in_tax("20  # per cent", "20")), "in tax.py, it drops the comment"),
    "a new definition": (
        (CALL, in_tax("def taxed(net: int)", "def more():\n    return 1\n\n\ndef taxed(net, country=1)")),
        "a definition",
    ),
    "an undefined name": ((CALL, PARAMETER, in_tax("rate = 20", "rate = RATES[country]")), "undefined-name"),
    "a syntax error": ((CALL, PARAMETER, in_tax("rate = 20", "rate = (20")), "`syntax`"),
}


@pytest.mark.parametrize(("edits", "lesson"), BAD.values(), ids=BAD)
def test_a_bad_edit_of_another_file_is_refused_with_its_reason(shop, model, edits, lesson):
    model.on("revision", {"edits": edits}, {"edits": [], "declined": "no"})
    [finding] = reflect_lsp.review("shop/cart.py", suggest=True).findings
    assert (finding.fix or finding.patch) is None and lesson in model.asked("revision")[1].user


@pytest.mark.parametrize("setting", ["send-other-files = false", 'exclude = ["shop/tax.py"]'])
def test_a_file_that_may_not_be_sent_is_neither_shown_nor_edited(shop, model, setting):
    user_settings(setting)
    [finding] = reflect_lsp.review("shop/cart.py", suggest=True).findings
    assert (finding.fix or finding.patch) is None and all(
        "per cent" not in request.user for request in model.requests
    )


def test_fix_writes_both_files_after_their_tests_ran_or_neither(shop, model, monkeypatch):
    documented = "int:\n", 'int:\n    """total(100, "us") gives 100."""\n'
    cart = CART.replace(*documented)
    shop.write("shop/cart.py", cart)
    arguments, replace_file = ("shop/cart.py", "--fix", "--run", "--no-sandbox"), writing.replace_file

    def full_disk(path, *rest):
        if path.name == "tax.py":
            raise writing.WriteError("cannot be written: No space left on device", path)
        replace_file(path, *rest)

    with monkeypatch.context() as patched:
        patched.setattr(writing, "replace_file", full_disk)
        run = shop.review(*arguments)
    assert (run.code, texts(shop)) == (3, (cart, TAX)) and "No space left" in run.err
    checks = run.json["findings"][0]["patch"]["checks"]
    assert (checks["witness"], checks["tests"]) == ("passed", "passed")
    run = shop.review(*arguments)
    assert (run.code, run.json["findings"], texts(shop)) == (0, [], (NEW_CART.replace(*documented), NEW_TAX))


def test_fix_only_suggests_where_the_model_alone_says_what_is_right(shop):
    run = shop.review("shop/cart.py", "--fix", "--run", "--no-sandbox")
    [finding] = run.json["findings"]
    assert finding["grounding"] == "reproduced" and finding["patch"] and texts(shop) == (CART, TAX)
    assert any("only suggested" in note for note in run.json["notes"])


def test_fix_only_suggests_renaming_a_parameter_that_an_unseen_caller_may_pass(shop, model):
    shop.write("shop/cart.py", CART.replace("int:\n", 'int:\n    """total(100, "us") gives 100."""\n'))
    shop.write("shop/plugin.py", "def charge(module):\n    return module.taxed(net=5)\n")
    renamed = in_tax(
        "net + net * rate // 100 if TOKEN else net", "sum_ + sum_ * rate // 100 if TOKEN else sum_"
    )
    model.on("revision", {"edits": (CALL, parameters('sum_: int, country: str = "uk"'), RATE, renamed)})
    run = shop.review("shop/cart.py", "--fix", "--run", "--no-sandbox")
    assert run.json["findings"][0]["patch"] and shop.read("shop/tax.py") == TAX
    assert any("renames or drops a parameter" in note for note in run.json["notes"])


def test_refine_builds_on_the_other_file_and_shows_and_writes_both(shop, model):
    edits = (CALL, PARAMETER, in_tax("rate = 20", "rate = math.floor(20.5)"))
    model.on("revision", {"edits": edits, "imports": ["shop/tax.py: import math"]})
    result = shop.refine("shop/cart.py", "--write").json
    assert (result["stop_reason"], result["remaining"], result["written"]) == ("approved", [], True)
    assert "+++ b/shop/cart.py" in result["diff"] and "+++ b/shop/tax.py" in result["diff"]
    assert texts(shop)[0] == NEW_CART and texts(shop)[1].startswith("import math\n")
