"""Real llama.cpp with SmolLM2-135M. Its reviews are nonsense: it tests the protocol, not quality."""

import contextlib
import json
import re
import socket
import subprocess
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tests.support.model import Http
from tests.support.programs import require, unavailable

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS = Path(__file__).parents[2] / ".tools" / "smollm2-135m-q8.gguf"
BRIEFLY = "Review it."
"""In place of the instructions, which this model takes long to read and cannot follow."""


@dataclass(frozen=True)
class Llama:
    base_url: str
    model: str = "smollm2-135m"

    def relay(self, request, system=None, **lengths):
        """The server's own answer to a scripted model's request, with short strings and lists of set lengths.

        That steers a model that follows no instruction, and spares the minutes that it would ramble for.
        """
        text = json.dumps(request.body).replace('{"type": "string"}', '{"type": "string", "maxLength": 16}')
        body = json.loads(re.sub(r'"maxLength": \d+', '"maxLength": 16', text))
        body["messages"][0]["content"] = system or request.system
        for name, part in body["response_format"]["json_schema"]["schema"]["properties"].items():
            if name in lengths:
                part.update(minItems=lengths[name], maxItems=lengths[name])
        sent = urllib.request.Request(f"{self.base_url}/chat/completions", json.dumps(body).encode())
        try:
            answer = urllib.request.urlopen(sent)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return Http(
                answer.status, answer.read().decode(), {"content-type": answer.headers["content-type"]}
            )


def weights():
    if not WEIGHTS.exists():
        try:
            from huggingface_hub import snapshot_download

            from tests.support import smollm_to_gguf
        except ImportError as error:
            unavailable(f"{error.name} is not installed; `make test-real` installs it")
        folder = snapshot_download(
            REPOSITORY, allow_patterns=["*.json", "merges.txt", "model.safetensors"], ignore_patterns=["*/*"]
        )
        WEIGHTS.parent.mkdir(exist_ok=True)
        smollm_to_gguf.main(Path(folder), str(partial := WEIGHTS.with_suffix(".partial")))
        partial.rename(WEIGHTS)
    return WEIGHTS


@contextlib.contextmanager
def running_llama(context=8192):
    program = require("llama-server")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c {context} -np 1 --poll 0 -fa on -t 1 --seed 1"
    command = [program, "-m", weights(), *options.split()]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, "llama-server ended before it was ready"
                with (
                    contextlib.suppress(OSError),
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5),
                ):
                    break
                time.sleep(0.2)
            yield Llama(f"http://127.0.0.1:{port}/v1")
        finally:
            server.kill()
