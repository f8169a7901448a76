"""One HTTP exchange through the openai SDK. Importing this is slow, so it waits for the first request."""

import ipaddress
import json
import os
import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2
import openai

from reflect_lsp.model.complaints import UNREACHED
from reflect_lsp.model.errors import EndpointError, ModelError

MAX_REPLY_BYTES = 2_000_000
# A stream wraps each token in some 300 bytes.
MAX_STREAM_BYTES = 64_000_000
OPENAI = "https://api.openai.com/v1"
_SECONDS_TO_CONNECT = 15
_PROXIES = "(ALL|HTTPS?)_PROXY"
_PLAIN_HEADERS = frozenset({"host", "accept", "content-type", "content-length", "user-agent", "connection"})


@dataclass(frozen=True)
class Response:
    status: int
    text: str
    """The body. For a stream or a failed connection, what broke it, if anything did."""
    headers: Mapping[str, str]
    is_stream: bool = False

    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            return None


class _Capped(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, most: int) -> None:
        self._stream = stream
        self._most = most

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > self._most:
                raise ModelError(f"the reply is larger than the limit of {self._most // 1_000_000} MB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class Transport:
    def __init__(self, base_url: str | None, api_key: str | None) -> None:
        """Raises EndpointError when the environment allows no connection."""
        url = urlsplit(base_url or OPENAI)
        host, query = url.hostname or "", dict(parse_qsl(url.query, keep_blank_values=True))
        is_proxied = (
            not is_loopback(host) and getproxies().keys() & {url.scheme, "all"} and not proxy_bypass(host)
        )
        self.proxy = _variables(_PROXIES) if is_proxied else None
        """What names the proxy that requests go through."""
        self._is_openai = base_url in (None, os.environ.get("OPENAI_BASE_URL"))
        self._credentials = {"authorization": f"Bearer {api_key}"} if api_key else {}
        if api_key and ("api-version" in query or host.endswith(".azure.com")):
            self._credentials["api-key"] = api_key
        # Portals show the address of the operation, and people paste that.
        path = re.sub(r"/(chat/completions|responses)/?$", "", url.path)
        # The SDK refuses an empty key, and given none it would use OPENAI_API_KEY. Its retries stay off:
        # each try needs room in the budget, and it would repeat `insufficient_quota` and miss an error in a 200.
        self._client = openai.AsyncOpenAI(
            base_url=url._replace(path=path, query="", fragment="").geturl(),
            default_query=query,
            api_key=api_key or "none",
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=_SECONDS_TO_CONNECT),
            http_client=self._http_client(host),
        )

    async def post(self, path: str, body: dict[str, Any], on_event: Callable[[Any], bool]) -> Response:
        """Each event of a stream goes to `on_event`, which says whether to read on."""
        try:
            events = await self._client.post(
                f"/{path}", body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
            )
            async with events:
                raw = events.response
                if _is_stream(raw):
                    return Response(raw.status_code, await _follow(events, on_event), raw.headers, True)
                await raw.aread()
        except openai.APIStatusError as error:
            raw = error.response
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            return Response(UNREACHED, _why_unreached(error), {})
        return Response(raw.status_code, raw.text, raw.headers)

    async def close(self) -> None:
        await self._client.close()

    def _http_client(self, host: str) -> httpx2.AsyncClient:
        try:
            return openai.DefaultAsyncHttpxClient(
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
            raise EndpointError(
                f"no certificates can be read ({error}); check {_variables('SSL_CERT_.*')}"
            ) from None
        except (ValueError, httpx2.InvalidURL):
            raise EndpointError(f"the proxy's address is not valid; check {_variables(_PROXIES)}") from None

    async def _on_request(self, request: httpx2.Request) -> None:
        # The SDK adds OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS for any address.
        if not self._is_openai:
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


async def _follow(events: openai.AsyncStream[object], on_event: Callable[[Any], bool]) -> str:
    """What broke the stream, if anything did."""
    try:
        async for event in events:
            if not on_event(event):
                break
    except openai.APIConnectionError:
        return "the connection was dropped"
    except openai.APIError as error:
        on_event({"error": error.body})
    except (ValueError, RecursionError):
        return "an event is not JSON"
    return ""


def _why_unreached(error: BaseException) -> str:
    """Raises where another try cannot help."""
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
    names = sorted(
        name for name, value in os.environ.items() if value and re.fullmatch(pattern, name.upper())
    )
    return " or ".join(names) or "the system's settings"
