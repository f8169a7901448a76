"""Noticing a prompt that the server cut without a word, which only its count of tokens shows.

Ollama keeps the end of a long prompt, up to its window or half of it, and drops a conversation's oldest
messages. A low count alone proves nothing, since some servers leave a cached prefix out of it.
"""

from dataclasses import replace

from reflect_lsp.model.conversation import Prompt

MOST_CHARACTERS_A_TOKEN = 7
_WINDOWS = [2**power for power in range(8, 21)]
_SMALLEST_CONTEXT = 2048
_PADDING = "\n" + " ".join(map(str, range(100, 164)))
_LEAST_GROWTH = 16
_CONVERSATIONS_KEPT = 256


def is_cut(prompt: Prompt, tokens: int) -> bool:
    """No tokenizer averages seven characters a token on code, and five is rare."""
    fills_window = any(0.99 * window <= tokens <= window + 4 for window in _WINDOWS)
    return (
        _characters(prompt) > 5 * tokens
        if fills_window
        else 1000 < tokens < _characters(prompt) / MOST_CHARACTERS_A_TOKEN
    )


def padded(prompt: Prompt) -> Prompt:
    """A server that read all of the prompt counts more tokens in this one."""
    return replace(prompt, user=prompt.user + _PADDING)


def ignored_padding(tokens: int, padded_tokens: int) -> bool:
    """With no second count, nothing shows that the padding was read."""
    return not padded_tokens or abs(padded_tokens - tokens) < _LEAST_GROWTH


class Counts:
    """What the server counted at the start of each recent conversation."""

    def __init__(self) -> None:
        self._first: dict[int, int] = {}

    def may_be_cut(self, prompt: Prompt, tokens: int) -> bool:
        """True for a count that is odd enough to be worth a second, padded request."""
        key = hash((prompt.system, prompt.user))
        if not prompt.turns:
            self._first[key] = tokens
            if len(self._first) > _CONVERSATIONS_KEPT:
                del self._first[next(iter(self._first))]
        elif (first := self._first.get(key)) and tokens != first:
            expected = first * len(prompt.text()) / len(prompt.system + prompt.user)
            if expected > _SMALLEST_CONTEXT and tokens < 0.9 * expected:
                return True
        is_window = any(
            window - 1 <= tokens <= window + 2 for window in _WINDOWS if window >= _SMALLEST_CONTEXT
        )
        return tokens > 1000 and _characters(prompt) > (3 if is_window else 5) * tokens


def _characters(prompt: Prompt) -> int:
    # A chat template may leave out the reasoning of earlier replies, so they do not count.
    ours = [prompt.system, prompt.user, *(turn.answer for turn in prompt.turns)]
    return len(" ".join(" ".join(ours).split()))
