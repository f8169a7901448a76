"""Calls a provider on the web, through OpenAI's SDK or Anthropic's. Importing is slow, so it waits for a request."""

import ipaddress
import os
import re
import ssl
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import parse_qsl, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from reflect_lsp.model import completions
from reflect_lsp.model.completions import BROKEN_OFF, UNREACHED, Completion, ErrorReply, Stream, parsed
from reflect_lsp.model.dialect import ModelRequest, OnText
from reflect_lsp.model.errors import EndpointError, ModelError
from reflect_lsp.settings import Settings
from reflect_lsp.settings.files import lookup

MAX_REPLY_BYTES = 2_000_000
# A stream wraps each token in some 300 bytes.
MAX_STREAM_BYTES = 64_000_000
_ADDRESSES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_MOST_CHARACTERS_A_TOKEN = 8
_ALWAYS_READ = 2000
_LONGEST_PAGE = 1000
_SECONDS_TO_CONNECT = 15
_PROXIES = "(ALL|HTTPS?)_PROXY"
_PLAIN_HEADERS = frozenset(
    {"host", "accept", "content-type", "content-length", "user-agent", "connection", "anthropic-version"}
)


@dataclass
class _Capped(httpx2.AsyncByteStream):
    stream: httpx2.AsyncByteStream
    most: int

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self.stream:
            size += len(chunk)
            if size > self.most:
                raise ModelError(f"the reply is larger than the limit of {self.most // 1_000_000} MB")
            yield chunk

    async def aclose(self) -> None:
        await self.stream.aclose()


class WebApi:
    def __init__(self, settings: Settings) -> None:
        """Raises EndpointError when the environment allows no connection."""
        self._settings = settings
        provider, api_key = settings.provider, settings.api_key
        url = urlsplit(settings.base_url or _ADDRESSES[provider])
        host, query = url.hostname or "", dict(parse_qsl(url.query, keep_blank_values=True))
        self._suspects = settings.named("base_url")
        if not is_loopback(host) and getproxies().keys() & {url.scheme, "all"} and not proxy_bypass(host):
            self._suspects += f" and {_variables(_PROXIES)}"
        self._is_makers = settings.base_url in (None, os.environ.get(f"{provider.upper()}_BASE_URL"))
        self._credentials = {"authorization": f"Bearer {api_key}"} if api_key else {}
        if api_key and ("api-version" in query or host.endswith(".azure.com")):
            self._credentials["api-key"] = api_key
        # Portals show the address of the operation, and people paste that.
        path = re.sub(r"/(chat/completions|responses)/?$", "", url.path)
        if provider == "anthropic":
            import anthropic as sdk

            self._credentials = {"x-api-key": api_key} if api_key else {}
            path = re.sub(r"/v1(/messages)?/?$", "", path)
        else:
            import openai as sdk  # type: ignore[no-redef]
        self._sdk: Any = sdk
        """The two are generated alike, so the same calls serve both."""
        # The SDK refuses an empty key, and given none it would look for one. Its retries stay off:
        # each try needs room in the budget, and it would repeat `insufficient_quota` and miss an error in a 200.
        self._client = self._sdk.AsyncClient(
            base_url=url._replace(path=path, query="", fragment="").geturl(),
            default_query=query,
            api_key=api_key or "none",
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=_SECONDS_TO_CONNECT),
            http_client=self._http_client(host),
        )

    async def send(self, request: ModelRequest, on_text: OnText) -> Completion | ErrorReply:
        sdk, path = self._sdk, f"/{request.dialect.api}"
        try:
            events = await self._client.post(
                path, body=request.body(), cast_to=object, stream=True, stream_cls=sdk.AsyncStream[object]
            )
            async with events:
                response = events.response
                if _is_stream(response):
                    return await self._follow(events, request.reply_tokens, on_text)
                await response.aread()
        except sdk.APIStatusError as error:
            response = error.response
        except (sdk.APIConnectionError, httpx2.HTTPError) as error:
            return ErrorReply(UNREACHED, f"{_why_unreached(error)}; check {self._suspects}")
        if response.status_code != 200:
            words = completions.error_words(parsed(response.text)) or response.text[:_LONGEST_PAGE]
            return ErrorReply(response.status_code, words, _retry_after(response.headers))
        if response.text.startswith("data:"):
            return ErrorReply(completions.UNMARKED_STREAM, "its stream is not marked as text/event-stream")
        return self._outcome(parsed(response.text))

    async def close(self) -> None:
        await self._client.close()

    async def _follow(self, events: Any, reply_tokens: int, on_text: OnText) -> Completion | ErrorReply:
        stream, broke = Stream(), ""
        room = max(reply_tokens * _MOST_CHARACTERS_A_TOKEN, _ALWAYS_READ)
        try:
            async for event in events:
                on_text(characters := stream.add(event))
                room -= characters
                # A server may ignore the reply limit, and the caps count on it.
                if room < 0:
                    stream.cut_off()
                    break
        except (self._sdk.APIConnectionError, httpx2.HTTPError):
            broke = "the connection was dropped"
        except self._sdk.APIError as error:
            stream.add({"error": lookup(error.body, "error") or error.body})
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

    def _http_client(self, host: str) -> httpx2.AsyncClient:
        try:
            return httpx2.AsyncClient(
                # A redirect would send the code to an address that the user never named.
                follow_redirects=False,
                event_hooks={"request": [self._on_request], "response": [self._on_response]},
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

    async def _on_request(self, request: httpx2.Request) -> None:
        # The SDKs add the likes of OPENAI_ORG_ID and ANTHROPIC_CUSTOM_HEADERS for any address.
        if not self._is_makers:
            for name in set(request.headers) - _PLAIN_HEADERS:
                del request.headers[name]
        for name, value in self._credentials.items():
            request.headers.setdefault(name, value)
        # The cap counts bytes on the wire, so they must not expand.
        request.headers["accept-encoding"] = "identity"

    async def _on_response(self, response: httpx2.Response) -> None:
        if isinstance(response.stream, httpx2.AsyncByteStream):
            most = MAX_STREAM_BYTES if _is_stream(response) else MAX_REPLY_BYTES
            response.stream = _Capped(response.stream, most)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    # Servers print `0.0.0.0` as their address, and it reaches this machine.
    return address.is_loopback or address.is_unspecified


def _is_stream(response: httpx2.Response) -> bool:
    return response.is_success and "text/event-stream" in response.headers.get("content-type", "")


def _retry_after(headers: httpx2.Headers) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    try:
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return 0


def _why_unreached(error: BaseException) -> str:
    """Returns why a connection failed. Raises ModelError where another try cannot help."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ModelError):
            raise cause from None
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "set SSL_CERT_FILE to a PEM file that holds your company's CA"
            raise EndpointError(f"the server's certificate is not trusted ({cause.verify_message}); {advice}")
        cause = cause.__cause__ or cause.__context__
    return str(error.__cause__ or error) or "the connection was dropped"


def _variables(pattern: str) -> str:
    names = (name for name, value in os.environ.items() if value and re.fullmatch(pattern, name.upper()))
    return " or ".join(sorted(names)) or "the system's settings"
