"""Calls a provider on the web. The makers' SDKs would add nothing but most of a second, which their import takes."""

import asyncio
import ipaddress
import os
import re
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from reflect_lsp.model import completions
from reflect_lsp.model.completions import BROKEN_OFF, UNREACHED, Completion, ErrorReply, Stream, parsed
from reflect_lsp.model.dialect import ModelRequest, OnText
from reflect_lsp.model.errors import EndpointError, ModelError
from reflect_lsp.settings import Settings
from reflect_lsp.settings.files import lookup
from reflect_lsp.version import VERSION

MAX_REPLY_BYTES = 2_000_000
# A stream wraps each token in some 300 bytes.
MAX_STREAM_BYTES = 64_000_000
_ADDRESSES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_MESSAGES_VERSION = "2026-10-21"
_MOST_CHARACTERS_A_TOKEN = 8
_ALWAYS_READ = 2000
_LONGEST_PAGE = 1000
_SECONDS_TO_CONNECT = 15
_SECONDS_TO_CLOSE = 0.1
_PROXIES = "(ALL|HTTPS?)_PROXY"
_STREAM = "text/event-stream"


class WebApi:
    def __init__(self, settings: Settings) -> None:
        """Raises EndpointError when the environment allows no connection."""
        self._settings = settings
        url = urlsplit(settings.base_url or _ADDRESSES[settings.provider])
        host = url.hostname or ""
        self._suspects = settings.named("base_url")
        if not is_loopback(host) and getproxies().keys() & {url.scheme, "all"} and not proxy_bypass(host):
            self._suspects += f" and {_variables(_PROXIES)}"
        # Portals show the address of the operation, and people paste that.
        path = re.sub(r"(/chat/completions|/responses)?/*$", "", url.path)
        path = re.sub(r"/v1(/messages)?$", "", path) if settings.provider == "anthropic" else path
        self._url = url._replace(path=path, fragment="")
        is_azure = "api-version=" in url.query or host.endswith(".azure.com")
        self._client = _client_for(host, _headers(settings, is_azure))

    async def send(self, request: ModelRequest, on_text: OnText) -> Completion | ErrorReply:
        url = self._url._replace(path=f"{self._url.path}/{request.dialect.api}").geturl()
        try:
            async with self._client.stream("POST", url, json=request.body()) as response:
                if response.is_success and _STREAM in response.headers.get("content-type", ""):
                    return await self._follow(response, request.reply_tokens, on_text)
                data = b"".join([chunk async for chunk in _capped(response, MAX_REPLY_BYTES)])
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            return ErrorReply(UNREACHED, f"{_why_unreached(error)}; check {self._suspects}")
        text = data.decode(response.encoding or "utf-8", errors="replace")
        if response.status_code != 200:
            words = completions.error_words(parsed(text)) or text[:_LONGEST_PAGE]
            return ErrorReply(response.status_code, words, _retry_after(response.headers))
        if text.startswith("data:"):
            return ErrorReply(completions.UNMARKED_STREAM, f"its stream is not marked as {_STREAM}")
        return self._outcome(parsed(text))

    async def close(self) -> None:
        await self._client.aclose()

    async def _follow(self, reply: httpx2.Response, limit: int, on_text: OnText) -> Completion | ErrorReply:
        stream, broke, events = Stream(), "", _events_of(reply)
        room = max(limit * _MOST_CHARACTERS_A_TOKEN, _ALWAYS_READ)
        try:
            async for sent in events:
                if sent.data.startswith("[DONE]") or sent.event == "message_stop":
                    # The connection serves again only if the body is read to its end, which a server may put off.
                    with suppress(TimeoutError, httpx2.HTTPError):
                        await asyncio.wait_for(anext(events, None), _SECONDS_TO_CLOSE)
                    break
                on_text(characters := stream.add(event := _content_of(sent)))
                room -= characters
                # A server may ignore the reply limit, and the caps count on it.
                if room < 0:
                    stream.cut_off()
                if room < 0 or lookup(event, "error"):
                    break
        except httpx2.HTTPError:
            broke = "the connection was dropped"
        except (ValueError, RecursionError):
            broke = "an event is not JSON"
        if (broke or not stream.has_ended) and not completions.error_inside(stream.body):
            tokens = completions.tokens_of(stream.body)
            return ErrorReply(BROKEN_OFF, broke or "it has no last event", tokens=tokens)
        return self._outcome(stream.body)

    def _outcome(self, body: Any) -> Completion | ErrorReply:
        completion = completions.completion_of(body)
        if completion and completion.reason == "insufficient_system_resource":
            return ErrorReply(503, completion.reason, tokens=completion.tokens)
        advice = f"is {self._settings.named('base_url')} right, with its /v1?"
        return completions.error_inside(body) or completion or ErrorReply(200, advice)


def _headers(settings: Settings, is_azure: bool) -> httpx2.Headers:
    provider, key = settings.provider, settings.api_key or ""
    # The variables of a maker's SDK serve only for the address that it would call.
    is_makers = settings.base_url in (None, os.environ.get(f"{provider.upper()}_BASE_URL"))
    theirs = dict(os.environ) if is_makers else {}
    headers = {"accept": "application/json", "user-agent": f"reflect-lsp/{VERSION}"}
    headers["authorization"] = f"Bearer {key}" if key and (is_makers or provider == "openai") else ""
    if provider == "anthropic":
        headers |= {"anthropic-version": _MESSAGES_VERSION, "x-api-key": key}
    else:
        headers["api-key"] = key if is_azure else ""
        headers["openai-organization"] = theirs.get("OPENAI_ORG_ID", "")
        headers["openai-project"] = theirs.get("OPENAI_PROJECT_ID", "")
    for name, value in re.findall(r"(.+?):(.*)", theirs.get(f"{provider.upper()}_CUSTOM_HEADERS", "")):
        headers[name.strip().lower()] = value.strip()
    # The cap counts bytes on the wire, so they must not expand.
    headers["accept-encoding"] = "identity"
    return httpx2.Headers({name: value for name, value in headers.items() if value}, encoding="utf-8")


def _client_for(host: str, headers: httpx2.Headers) -> httpx2.AsyncClient:
    try:
        return httpx2.AsyncClient(
            headers=headers,
            # Otherwise a password in the address takes the key's place.
            auth=httpx2.Auth() if "authorization" in headers else None,
            timeout=httpx2.Timeout(None, connect=_SECONDS_TO_CONNECT),
            # A redirect would send the code to an address that the user never named.
            follow_redirects=False,
            # Given a transport, httpx reads no proxy from the environment.
            transport=httpx2.AsyncHTTPTransport() if is_loopback(host) else None,
        )
    except ImportError:
        advice = "install `socksio` beside reflect-lsp, or name an http:// proxy"
        raise EndpointError(f"{_variables(_PROXIES)} names a SOCKS proxy; {advice}") from None
    except OSError as error:
        advice = f"check {_variables('SSL_CERT_.*')}"
        raise EndpointError(f"no certificates can be read ({error}); {advice}") from None
    except (ValueError, httpx2.InvalidURL):
        raise EndpointError(f"the proxy's address is not valid; check {_variables(_PROXIES)}") from None


async def _capped(response: httpx2.Response, most: int) -> AsyncIterator[bytes]:
    async for chunk in response.aiter_bytes():
        if response.num_bytes_downloaded > most:
            raise ModelError(f"the reply is larger than the limit of {most // 1_000_000} MB")
        yield chunk


def _events_of(response: httpx2.Response) -> AsyncIterator[httpx2.ServerSentEvent]:
    """A stream is UTF-8, whatever a gateway has added to its type."""
    content = _capped(response, MAX_STREAM_BYTES)
    plain = httpx2.Response(200, headers={"content-type": _STREAM}, content=content, request=response.request)
    return aiter(httpx2.EventSource(plain, max_event_size=None))


def _content_of(sent: httpx2.ServerSentEvent) -> Any:
    """An error or a ping may be known by its name alone. Raises ValueError for any other that is not JSON."""
    if sent.event == "error":
        body = parsed(sent.data) or sent.data
        return {"error": lookup(body, "error") or body}
    return sent.json() if sent.data.strip() and sent.event != "ping" else None


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    # Servers print `0.0.0.0` as their address, and it reaches this machine.
    return address.is_loopback or address.is_unspecified


def _retry_after(headers: httpx2.Headers) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    try:
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return 0


def _why_unreached(error: BaseException) -> str:
    """Returns why a connection failed. Raises EndpointError where another try cannot help."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "set SSL_CERT_FILE to a PEM file that holds your company's CA"
            raise EndpointError(f"the server's certificate is not trusted ({cause.verify_message}); {advice}")
        cause = cause.__cause__ or cause.__context__
    return str(error) or "the connection was dropped"


def _variables(pattern: str) -> str:
    names = (name for name, value in os.environ.items() if value and re.fullmatch(pattern, name.upper()))
    return " or ".join(sorted(names)) or "the system's settings"
