"""`go test` in the sandbox, through the command line."""

import pytest

from tests.execution.claims import guided, said, tried
from tests.runners.reports import evidence, failures, findings, look_up, replace_in
from tests.support.model import claim
from tests.support.projects import user_settings

pytestmark = pytest.mark.real

PRICE = """
package price

func Discount(sum int) int {
	if sum >= 100 {
		return sum / 10
	}
	return 0
}

func Last(prices []int) int {
	if len(prices) == 0 {
		return 0
	}
	return prices[len(prices)-1]
}
"""
CART = """
package cart

import "example.com/shop/price"

func Total(prices []int) int {
	sum := 0
	for _, each := range prices {
		sum += each
	}
	return sum - price.Discount(sum)
}
"""
TESTS = """
package cart

import (
	"os"
	"testing"
)

func TestTotal(t *testing.T) {
	t.Run("small", func(t *testing.T) {
		if got := Total([]int{2, 3}); got != 5 {
			t.Errorf("got %d, want 5", got)
		}
	})
	t.Run("at the limit", func(t *testing.T) {
		if got := Total([]int{50, 50}); got != 90 {
			t.Errorf("got %d, want 90", got)
		}
	})
}

func TestOld(t *testing.T) {
	var counts map[string]int
	counts["a"]++
}

func TestSurroundings(t *testing.T) {
	if err := os.WriteFile("left-behind", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if os.Getenv("SHOP_REGION") != "northern-isles" {
		t.Fatal("the grant did not arrive")
	}
	if _, err := os.ReadDir(BUILDS); err == nil {
		t.Fatal("a test can reach the build cache")
	}
}
"""
EMBEDS = """
package cart

import (
	"embed"
	"testing"
)

//go:embed texts
var texts embed.FS

func TestTexts(t *testing.T) {
	files, _ := texts.ReadDir("texts")
	if text, _ := texts.ReadFile("texts/" + files[0].Name()); string(text) != "Hello" {
		t.Fatal(string(text))
	}
}
"""
PROOF = """
package cart

import "testing"

func TestAtTheLimit(t *testing.T) {
	if got := Total([]int{100}); got != 90 {
		t.Fatal(got)
	}
}
"""
PEEK = """
_, err := os.ReadFile("../notes.txt")
fmt.Println("hidden:", err != nil, "ungranted:", os.Getenv("SHOP_REGION") == "", Total([]int{100}))
"""


def test_a_change_to_a_go_module_in_a_subfolder(go, project, model, monkeypatch):
    monkeypatch.setenv("SHOP_REGION", "northern-isles")
    user_settings('run-variables = ["SHOP_REGION"]\nsecond-opinion = false')
    project.write(".gitignore", "notes.txt")
    project.write("server/notes.txt", "private")
    project.write("server/go.mod", "module example.com/shop\n\ngo 1.21\n")
    project.write("server/price/price.go", PRICE)
    project.write("server/cart/cart.go", CART)
    project.write("server/other/other_test.go", "package other\n\nthis does not compile\n")
    project.write("server/cart/cart_test.go", TESTS.replace("BUILDS", f'"{go}"'))
    project.write("server/cart/texts/hello.txt", "Hello")
    project.write("server/cart/texts_test.go", EMBEDS)
    project.commit()
    replace_in(project, "server/price/price.go", "sum >= 100", "sum > 100")
    replace_in(project, "server/price/price.go", "len(prices) == 0", "prices == nil")
    replace_in(project, "server/cart/cart.go", "sum += each", "sum = sum + each")
    crash = claim("Last", "prices == nil", path="server/price/price.go", witness="Last([]int{})")
    wrong = claim("Total", "sum + each", witness='if Total([]int{1}) != 1 { t.Fatal("no") }')
    model.on("critique", look_up(PEEK, crash, wrong))
    review = ("--diff", "HEAD", "--run", "--languages", "go")

    run = project.review(*review)

    assert (run.code, failures(run)) == (1, [])
    assert findings(run) == [
        ("server/price/price.go", "Discount", "failing-test", "reproduced", "change"),
        ("server/price/price.go", "Last", "logic", "reproduced", "change"),
    ]
    planted, witnessed = map(evidence, run.json["findings"])
    assert planted["test"] == (
        "server/cart::TestTotal/at_the_limit fails: got 100, want 90 (at server/cart/cart_test.go:16)"
    )
    assert "with that taken back, the test passes" in planted["why here"]
    assert "index out of range [-1]" in witnessed["witness"]
    assert witnessed["before"] == "it passes at the base"
    assert "Failing alike before this change: server/cart::TestOld" in run.json["notes"]
    assert (run.json["ran"], run.json["hidden"]) == ({"tests": 5, "cached": 0}, {"refuted": 1})
    answer = model.asked("critique")[1].messages[-1]["content"]
    assert "hidden: true ungranted: true 90\n\nAfter the change:\nhidden: true ungranted: true 100" in answer
    assert not (project.root / "server/cart/left-behind").exists()
    assert any(path.is_file() for path in go.glob("*/*"))

    again = project.review(*review)
    assert (findings(again), again.json["ran"]) == (findings(run), {"tests": 0, "cached": 5})

    guide = guided(project, "server/cart/cart.go")
    assert (guide.path, guide.command) == ("server/cart/cart_proof_test.go", "go test -C server ./cart")
    attempt = tried(project, "server/price/price.go", "sum > 100", guide.path, PROOF)
    assert (attempt.finding.grounding, attempt.finding.since) == ("reproduced", "change"), attempt.feedback
    assert said(attempt)["proof"] == "go test -C server ./cart -run '^TestAtTheLimit$'"

    project.git("checkout", ".")
    project.write("server/cart/texts/hello.txt", "Bye")
    model.on("critique", {"findings": []})
    assert [each[:1] + each[2:] for each in findings(project.review("--diff", "HEAD", "--run"))] == [
        ("server/cart/texts/hello.txt", "failing-test", "reproduced", "change")
    ]

    project.git("checkout", ".")
    project.write("server/price/price.go", PRICE.replace("Discount", "Rebate"))
    model.on("critique", {"findings": []})
    renamed = project.review(*review)
    assert "the change deletes `Discount`" in evidence(renamed.json["findings"][0])["why here"]

    project.write(
        "server/price/price.go", PRICE.replace("\n\nfunc D", '\n\nimport _ "example.org/absent"\n\nfunc D')
    )
    absent = project.review(*review)
    assert (absent.code, findings(absent)) == (3, [])
    assert "run `go mod tidy`" in failures(absent)[0]
