"""What is masked and what is left alone.

Every secret in the corpus is made up. Those of `blind-secrets.jsonl` are by a model that had not seen the code.
A `¦` parts what a code host's scanner would refuse.
"""

import json
from pathlib import Path

import pytest

from reflect_lsp.text import MASK, Masker
from reflect_lsp.text.masking import masked

SECRET, OTHER = "Zq8vK3xW7mT2pL9c", "Hj4nB6dF1sG5yR0u"


def corpus(name):
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").replace("¦", "").splitlines()
    return [json.loads(line) for line in lines]


def leaks(case):
    """True if the secret is shown, or any eight characters of it that are not elsewhere in the text."""
    secret, shown, rest = case["secret"], masked(case["text"]), case["text"].replace(case["secret"], "\0")
    pieces = (secret[start : start + 8] for start in range(max(len(secret) - 7, 1)))
    return any(piece in shown and piece not in rest for piece in pieces)


def numbered(text):
    return "".join(f"+{number}|{line}" for number, line in enumerate(text.splitlines(keepends=True), 1))


@pytest.mark.parametrize("name", ["secrets.jsonl", "blind-secrets.jsonl"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_secret_is_masked_and_each_line_stays_in_its_place(name, newline):
    cases = [case | {"text": case["text"].replace("\n", newline)} for case in corpus(name)]
    assert [case["text"] for case in cases if leaks(case)] == []
    for case in cases:
        text = case["text"]
        assert masked(text).count(newline) == text.count(newline)
        assert Masker(text).hide(numbered(text)) == numbered(masked(text))
        assert Masker(text).reveal(masked(text)) == text


@pytest.mark.parametrize(
    "text",
    [
        "def testThatAnOrderOf2ItemsIsShippedWithin48HoursToZone3(): ...",
        "func TestHTTP2ServerClosesIdleConnAfter30sWithTLS13(t *testing.T) {}",
        "import video\n\nconvert = video.convertRGB8ToYUV420P10LeAvx2OrSse4",
        'sort_key = "created_at_2"',
        '<div class="login-password col-md-12 mb-3"><p className="mt-2 auth text-gray-500">',
        '<div\n  class={isTiled\n    ? "grid gap-4 rounded-container-token sm:grid-cols-2"\n    : "flex"}\n>',
        '<span class={[\n  "text-primary-900-50-token text-2xl font-bold",\n  isWide && "w-full"\n]}>',
        "<p className={`w-[3px] ${cn({ wide })} bg-surface-token text-2xl`}>",
        '<p class="{% if wide %}w-full{% endif %} login-password col-md-12">',
        '<Login v-if="a > b" :password="form.password"\n  v-model:secret="user.secret" :api-key="env.apiKey">',
        '<app-login [password]="form.password" v-bind:passphrase="key.passphrase" />',
        """const password = document.querySelector('input[name="password"]').value;""",
        """password = page.locator("[type=password]")\nsecret = $("input[name=\\"secret\\"]")""",
        ".password:focus-within {\n  color: red;\n}",
        "#password:focus,\ninput[type=password]:user-invalid > p,\n.api-key:not(:empty) {}",
        'ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"',
        'KEY_CHARS = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"',
        'errors = {"password": "required", "name": "required"}',
        "def save(password1):\n    password = password1\n    connect(password=password1)",
        "def save(form):\n    password = form.cleaned_data['password1']\n    token = form.get('token2')",
        "interface Login {\n  password: Sha256Hash\n  token: string;\n}\nclass Sha256Hash {}",
        'password = input("Password: ") or ask("again")',
        'label = {"password": "Passwort", "apiKey": "Your key is not valid."}',
        "password: ${{ secrets.DB_PASSWORD }}\ntoken: $CI_TOKEN\nsecret: !vault db",
        'password = var.db_password\nurl = f"db://{user}:{password}@{host}"',
        "private_key: /etc/ssl/shop.pem\nPASSWORD_FILE=/run/secrets/db1",
        "see https://shop.test:8080/users/@ann and git push -u origin main:main2",
        "uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683",
        "Revert 80c0cbf1c97047daed2c5b41b296bbc56fe1d7e3, which broke the login",
        '"integrity": "sha512-RdJUflcE3cUzKiMqQgsCu06FPu9UdIJO0beYbPhHN4k6apgJtifcoCtT9bcxOpYBtpD2kCM6Sbzg4Ca=="',
        '"js-tokens": "^4.0.0",\n"registry-auth-token": "npm:^5.0.0"',
        "if word in self.passwords:\n    fail(code='too_common')",
    ],
)
def test_what_is_no_secret_is_left_alone(text):
    assert masked(text) == text


@pytest.mark.parametrize("rest", ["focus-within\n", "hover2024 {\n", "hunter-two {\n"])
def test_a_password_that_only_resembles_a_selector_is_masked(rest):
    assert masked(f"db.password:{rest}").startswith("db.password:<masked-1>")


@pytest.mark.parametrize(
    "text",
    [
        '<p class={wide} title="Use the api-token otter-42 here">',
        '<p class="{{ wide }}" title="Use the api-token otter-42 here">',
        '<p className={run("login --db-password otter-42 now")}>',
        '<p className={check("the password otter-42 works")}>',
        '<p className={check("the api-token otter42x works")}>',
        '<p className={check({ "api-token": "otter-42" })}>',
    ],
)
def test_a_secret_in_or_beside_an_expression_for_classes_is_masked(text):
    assert "otter" not in masked(text)


@pytest.mark.parametrize(
    "text",
    [
        '<Login password="otter.password" />',
        '<Login db:password="otter.password" />',
        '<Login :password="otter" />',
        '<Login :password="otter.tundra" />',
        '<Login :password="otter42.password" />',
        """<Login :password="'otter.password'" />""",
        """<Login :password="'otter'" />""",
        """<Login :password="form.password || 'otter-42'" />""",
        '<b>Run</b> login :password="otter.password"',
        """password = find('input[value="otter42"]')""",
        """password = find('input[name="password"]').value || 'otter-42'""",
        'password = "otter[name=x]"',
    ],
)
def test_a_secret_that_resembles_a_binding_or_a_selector_is_masked(text):
    assert "otter" not in masked(text)


def test_a_word_or_a_name_that_equals_a_secret_is_masked_only_where_it_is_one():
    text = 'password = "admin"\nrole = "admin"\nsecret = "user1"\nuser1 = admin(user1)\n'
    shown = 'password = "<masked-1>"\nrole = "admin"\nsecret = "<masked-2>"\nuser1 = admin(user1)\n'
    assert masked(text) == shown
    assert Masker(text).hide(numbered(text)) == numbered(shown)


@pytest.mark.parametrize("line", ["password: ember.8768", "password: ember-8768  # until June"])
def test_a_secret_is_masked_where_a_failure_shows_it_whole_or_cut(line):
    value = line.split()[1]
    hide = Masker(f"db:\n  {line}\n").hide
    assert hide(f"assert '{value}' == ''") == "assert '<masked-1>' == ''"
    assert hide(f"'{value[:5]}...{value[-4:]}' Loading...") == "'<masked-1>...<masked-1>' Loading..."


def test_each_secret_of_a_long_nested_block_is_masked():
    text = "\ufeffapi_keys:\n" + "".join(
        f"  shop{number}:\n    eu: otter-{number}\n" for number in range(100)
    )
    assert "otter" not in masked(text)


@pytest.mark.parametrize("entry", ["'PGSSLMODE': 'disable'", "'hostname9' => 'db'"])
def test_a_key_is_not_bound_to_the_value_before_it(entry):
    assert masked(f"{{'PGPASSWORD': 'clipassword', {entry}}}") == f"{{'PGPASSWORD': '<masked-1>', {entry}}}"


def test_a_mask_tells_nothing_of_its_value():
    assert masked(f'password = "{SECRET}"') == masked('password = "tundra"')


def test_a_quote_is_revealed_whichever_masker_numbered_it():
    own = f'db_password = "{SECRET}"\nsmtp_password = "{OTHER}"\ncheck("Pw5rT8yU2iO0aS3d")\n'
    together = Masker('token = "Pw5rT8yU2iO0aS3d"', own)
    for line in own.splitlines():
        assert MASK.search(together.hide(line))
        assert Masker(own).reveal(together.hide(line)) == line
    assert Masker(own).reveal('key = "<masked-7>"') == 'key = "<masked-7>"'


@pytest.mark.parametrize(
    "piece",
    [
        "password=(",
        "token: a",
        '"key": "',
        "://a:",
        "curl -u ",
        "-----BEGIN PRIVATE KEY-",
        "aB3",
        "secret ",
        "key\n",
    ],
)
def test_a_hostile_line_neither_hangs_nor_hides_the_secret_after_it(piece):
    assert SECRET not in masked(f'{piece * (50_000 // len(piece))}\npassword = "{SECRET}"\n')


def test_thousands_of_secrets_each_get_their_own_mask():
    text = "".join(f'password = "otter-{number}"\n' for number in range(5000))
    assert len(set(MASK.findall(masked(text)))) == 5000
