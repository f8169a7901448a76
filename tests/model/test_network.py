"""Addresses, proxies and certificates. Every server here is the test's own, on loopback."""

import json
import os
import ssl
import subprocess
import sys
from contextlib import closing

import pytest

from reflect_lsp.model.transport import is_loopback
from tests.model.asking import FOUND, TEXT, Session, failure_of
from tests.support.model import Http, ScriptedModel, Wire, chunk, claim
from tests.support.programs import require

pytestmark = pytest.mark.usefixtures("subtraction")


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def proxy():
    with closing(ScriptedModel()) as server:
        server.address = server.url.removesuffix("/v1")
        yield server


@pytest.fixture
def remote(monkeypatch):
    """The scripted model counts as another machine."""
    monkeypatch.setattr("reflect_lsp.model.transport.is_loopback", lambda host: False)


@pytest.mark.parametrize(("name", "scheme"), [("HTTP_PROXY", "http"), ("all_proxy", "socks5")])
def test_loopback_is_reached_directly(project, model, proxy, monkeypatch, name, scheme):
    monkeypatch.setenv(name, proxy.address.replace("http", scheme))
    assert (project.review().code, len(model.requests), proxy.requests) == (0, 1, [])


def test_what_counts_as_loopback():
    assert all(map(is_loopback, ["localhost", "llm.localhost.", "127.0.0.1", "127.8.0.1", "::1", "0.0.0.0"]))
    assert not any(map(is_loopback, ["localhost.example", "127.0.0.1.example", "192.0.2.1"]))


def test_another_machine_is_reached_through_the_proxy(project, model, proxy, remote, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.address)
    assert (project.review().code, model.requests) == (0, [])
    assert proxy.requests[0].path == f"{model.url}/chat/completions"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ALL_PROXY", "nonsense://{}", "the proxy's address is not valid; check ALL_PROXY"),
        ("ALL_PROXY", "socks5://{}", "ALL_PROXY names a SOCKS proxy; install `socksio`"),
        ("SSL_CERT_FILE", "absent.pem", "SSL_CERT_FILE"),
    ],
)
def test_a_variable_that_breaks_every_connection_is_named(
    project, model, proxy, remote, monkeypatch, name, value, message
):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv(name, value.format(proxy.address.removeprefix("http://")))
    assert message in failure_of(project.review())


@pytest.mark.parametrize(
    ("tail", "path"),
    [
        ("?api-version=2024-10-21", "/v1/chat/completions?api-version=2024-10-21"),
        ("/?api-version=preview&a=b", "/v1/chat/completions?api-version=preview&a=b"),
        ("/chat/completions?api-version=1", "/v1/chat/completions?api-version=1"),
        ("/responses", "/v1/responses"),
    ],
)
def test_the_address_is_kept_as_it_was_pasted(project, model, tail, path):
    assert project.review("--base-url", model.url + tail).code == 0
    assert [request.path for request in model.requests] == [path]


def test_a_password_in_the_address_serves_only_without_a_key(model):
    for key in ("ours", None):
        Session(model.url.replace("//", "//me:pw@"), api_key=key).run()
    assert [request.headers["authorization"] for request in model.requests] == [
        "Bearer ours",
        "Basic bWU6cHc=",
    ]


def test_an_address_that_cannot_be_sent_is_named(project, model):
    assert "check `--base-url`" in failure_of(project.review("--base-url", f"{model.url}\x7f"))


def stream_of(text):
    return f"data: {json.dumps(chunk('stop', content=text), ensure_ascii=False)}\n\ndata: [DONE]\n\n"


def test_a_custom_header_replaces_ours_but_cannot_ask_for_compression(model, monkeypatch):
    sent = []
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization:\tBearer theirs\r\nAccept-Encoding: gzip")
    model.on("critique", Wire(lambda handler: sent.append(handler.headers)), FOUND)
    Session(model.url, api_key="ours").run()
    assert (sent[0].get_all("authorization"), sent[0].get_all("accept-encoding")) == (
        ["Bearer theirs"],
        ["identity"],
    )


@pytest.mark.parametrize("more", ["; charset=ISO-8859-1", ", text/event-stream"])
def test_a_stream_is_utf_8_whatever_a_gateway_adds_to_its_type(model, more):
    text = json.dumps({"findings": [claim("f", "größe")]}, ensure_ascii=False)
    model.on("critique", Http(200, stream_of(text), {"content-type": f"text/event-stream{more}"}))
    assert Session(model.url).run().value.findings[0].quote == "größe"


def kept_alive(ports, ending):
    def handle(handler):
        ports.append(handler.client_address[1])
        handler.close_connection, data = False, stream_of(TEXT).encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        handler.wfile.write(b"%b%x\r\n%b\r\n%b" % (head, len(data), data, ending))

    return Wire(handle)


@pytest.mark.parametrize(("ending", "seconds", "connections"), [(b"0\r\n\r\n", 60, 1), (b"", 0.01, 2)])
def test_a_connection_serves_again_unless_its_stream_is_left_open(
    model, monkeypatch, ending, seconds, connections
):
    monkeypatch.setattr("reflect_lsp.model.transport._SECONDS_TO_CLOSE", seconds)
    session, ports = Session(model.url), []
    model.on("critique", kept_alive(ports, ending))

    async def twice():
        return [len((await session.converse()).value.findings) for _ in range(2)]

    assert (session.run(twice), len(ports), len(set(ports))) == ([1, 1], 2, connections)


@pytest.mark.real
def test_a_companys_ca_is_asked_for_and_then_works(project, tmp_path, monkeypatch):
    certificate, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([require("openssl"), *options.split(), "-out", certificate, "-keyout", key], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with closing(ScriptedModel(context)) as server:
        server.on("critique", FOUND)
        flags = ("--model", "scripted", "--base-url", server.url)
        assert "is not trusted (self-signed certificate); set SSL_CERT_FILE" in failure_of(
            project.review(*flags)
        )
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert project.review(*flags).rules == ["logic"]
