"""One HTTP exchange through the openai SDK. Importing this is slow, so it waits for the first request."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import httpx2
import openai

from reflect_lsp.model.errors import ModelError

MAX_REPLY_BYTES = 2_000_000
OPENAI = "https://api.openai.com/v1"
_PLAIN_HEADERS = frozenset({"host", "accept", "content-type", "content-length", "user-agent", "connection"})


@dataclass(frozen=True)
class Response:
    status: int
    """0 when the connection failed."""
    text: str
    headers: Mapping[str, str]

    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            return None


class _Capped(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise ModelError(f"the reply is larger than the limit of {MAX_REPLY_BYTES // 1_000_000} MB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class Transport:
    def __init__(self, base_url: str | None, api_key: str | None) -> None:
        self._key = api_key
        self._is_openai = base_url in (None, os.environ.get("OPENAI_BASE_URL"))
        hooks: dict[str, list[Any]] = {"request": [self._on_request], "response": [self._on_response]}
        try:
            # A redirect would send the code to an address that the user never named.
            http = openai.DefaultAsyncHttpxClient(follow_redirects=False, event_hooks=hooks)
        except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            names = sorted(
                name for name in os.environ if re.fullmatch(r"(?i)(all|https?)_proxy|SSL_CERT_\w+", name)
            )
            raise ModelError(
                f"no connection can be set up ({type(error).__name__}); check {', '.join(names)}"
            ) from None
        # The SDK refuses an empty key, and given none it would use OPENAI_API_KEY.
        self._client = openai.AsyncOpenAI(
            base_url=base_url or OPENAI,
            api_key=api_key or "none",
            max_retries=0,
            timeout=None,
            http_client=http,
        )

    async def post(self, body: dict[str, Any], seconds: float) -> Response:
        """Raises TimeoutError after `seconds` in all, however the bytes drip."""
        try:
            async with asyncio.timeout(seconds):
                raw = await self._client.post("/chat/completions", body=body, cast_to=httpx2.Response)
        except openai.APIStatusError as error:
            raw = error.response
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            if isinstance(error.__cause__, ModelError):
                raise error.__cause__ from None
            return Response(0, str(error.__cause__ or error) or "the connection was dropped", {})
        return Response(raw.status_code, raw.text, raw.headers)

    async def close(self) -> None:
        await self._client.close()

    async def _on_request(self, request: httpx2.Request) -> None:
        # The SDK adds OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS for any address.
        if not self._is_openai:
            for name in set(request.headers) - _PLAIN_HEADERS:
                del request.headers[name]
            if self._key:
                request.headers["authorization"] = f"Bearer {self._key}"
        # The cap counts bytes on the wire, so they must not expand.
        request.headers["accept-encoding"] = "identity"

    async def _on_response(self, response: httpx2.Response) -> None:
        if isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = _Capped(response.stream)
