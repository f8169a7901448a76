"""Scripted servers that behave as each provider's docs, source and users' error reports say.

Each takes a request and the words that its model would write, and gives what goes on the wire. A server
that insists on getting a field of its own back may be stricter than the real one.
docs/models.md names the sources.
"""

import json

from tests.support.model import Events, Http, chunk, error, pieces, streamed

KEY = "a-key-for-tests"


def usage(request, text, thought=0, **more):
    wrote = len(text) // 4 + thought
    return {
        "prompt_tokens": request.tokens,
        "completion_tokens": wrote,
        "total_tokens": request.tokens + wrote,
        **more,
    }


def reply(request, text, thought=0, before=(), **more):
    """Counts come only when they are asked for, and reasoning counts against the limit."""
    fits = thought < request.limit
    counts = usage(request, text, thought, **more) if fits else usage(request, "", request.limit)
    asked = request.body.get("stream_options", {}).get("include_usage")
    return streamed(text if fits else "", "stop" if fits else "length", counts if asked else None, before)


def earlier(request):
    return [message for message in request.messages if message.get("role") == "assistant"]


def format_of(request):
    return request.body.get("response_format", {}).get("type")


def openai(request, text):
    if "max_tokens" in request.body:
        message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        return error(400, message, "unsupported_parameter")
    if request.body.get("temperature", 1) != 1:
        return error(
            400, "Unsupported value: 'temperature' does not support 0.0 with this model.", "unsupported_value"
        )
    return reply(request, text, thought=12_000, prompt_tokens_details={"cached_tokens": 512})


def openai_responses(request, text):
    body = request.body
    if request.path.endswith("/chat/completions"):
        return error(404, "This model is only supported in v1/responses and not in v1/chat/completions.")
    for name in {"messages", "max_tokens", "temperature", "response_format", "stream_options"} & body.keys():
        return error(400, f"Unsupported parameter: '{name}'.")
    assert (body["store"], body["text"]["format"]["name"]) == (False, request.role)
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    assert bool(earlier(request)) == (thought in body["input"])
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    counts = {"input_tokens": request.tokens, "output_tokens": min(5000, request.limit)}
    if request.limit < 5000:
        ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return Events(
            [{"type": "response.incomplete", "response": {**ending, "output": [], "usage": counts}}]
        )
    whole = {"status": "completed", "error": None, "output": [thought, said], "usage": counts}
    events = [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        *({"type": "response.output_text.delta", "delta": piece} for piece in pieces(text)),
        {"type": "response.completed", "response": whole},
    ]
    return Events([f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events])


def azure(request, text):
    if not request.path.endswith("/deployments/mine/chat/completions?api-version=2024-10-21"):
        return error(404, "Resource not found")
    if request.headers.get("api-key") != KEY:
        return error(401, "Access denied due to invalid subscription key or wrong API endpoint.")
    if "maxLength" in json.dumps(request.body.get("response_format")):
        return error(400, "Invalid schema for response_format 'critique': 'maxLength' is not permitted.")
    assert format_of(request) == "json_schema"
    return Events([{"choices": [], "prompt_filter_results": [{}]}, *reply(request, text).events])


def anthropic(request, text):
    """It ignores `response_format`, so the model fences its JSON."""
    return reply(request, f"Here is my review:\n\n```json\n{text}\n```", before=[{"type": "ping"}])


def gemini(request, text):
    signature = {"google": {"thought_signature": "signed"}}
    if any(message.get("extra_content") != signature for message in earlier(request)):
        return Http(400, [{"error": {"code": 400, "message": "A thought_signature is missing"}}])
    assert "temperature" not in request.body
    counts = usage(request, text)
    counts["total_tokens"] += 3000
    events = [chunk(role="assistant", content=piece) for piece in pieces(text)]
    return Events([*events, {**chunk("stop", role="assistant", extra_content=signature), "usage": counts}])


def openrouter(request, text):
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    whole = [{**block, "text": "Let me see.", "signature": "signed"}]
    if any(message.get("reasoning_details") != whole for message in earlier(request)):
        raw = "Invalid signature: the thinking block must be passed back unchanged"
        return Http(
            400, {"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}}}
        )
    thoughts = [
        chunk(reasoning=part, reasoning_details=[{**block, "text": part}]) for part in ("Let me", " see.")
    ]
    signed = chunk(reasoning=None, reasoning_details=[{**block, "signature": "signed"}])
    return reply(request, text, 4, [": OPENROUTER PROCESSING\n\n", *thoughts, signed])


def deepseek(request, text):
    if format_of(request) == "json_schema":
        return error(400, "This response_format type is unavailable now")
    if any(message.get("reasoning_content") != "Let me see." for message in earlier(request)):
        return error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    thoughts = [chunk(content=None, reasoning_content=part) for part in ("Let me", " see.")]
    return reply(request, text, 6000, [": keep-alive\n\n", *thoughts], prompt_cache_hit_tokens=512)


def vllm(request, text):
    """With a context of 4,096 tokens, which the reply limit counts against."""
    if request.tokens + request.limit > 4096:
        message = (
            f"This model's maximum context length is 4096 tokens. However, you requested "
            f"{request.tokens + request.limit} tokens ({request.tokens} in the messages, {request.limit} in the "
            "completion). Please reduce the length of the messages or completion."
        )
        return Http(400, {"object": "error", "message": message, "type": "BadRequestError", "code": 400})
    return reply(request, f"Let me see.\n</think>\n\n{text}")


def ollama(request, text):
    """With its default context, past which it keeps the last 2,050 tokens."""
    read = request.tokens if request.tokens <= 4096 else 2050
    return reply(
        request,
        text,
        before=[chunk(role="assistant", content="", reasoning="Let me see.")],
        prompt_tokens=read,
    )


PROVIDERS = [
    (openai, "gpt-6.2-sol", "/v1"),
    (openai_responses, "gpt-5.2-pro", "/v1"),
    (azure, "mine", "/openai/deployments/mine?api-version=2024-10-21"),
    (anthropic, "claude-sonnet-5-6", "/v1/"),
    (gemini, "gemini-3-pro-preview", "/v1beta/openai/"),
    (openrouter, "anthropic/claude-sonnet-5.6", "/api/v1"),
    (deepseek, "deepseek-reasoner", ""),
    (vllm, "Qwen/Qwen3-32B", "/v1"),
    (ollama, "qwen3:14b", "/v1"),
]
"""Each with a model's name, and the path of its base URL."""
