"""A blocking LSP client that adds next to nothing to what it measures."""

import contextlib
import json
import queue
import subprocess
import threading

CAPABILITIES = {"general": {"positionEncodings": ["utf-8"]}, "textDocument": {"diagnostic": {}}}


class Wire:
    def __init__(self, command, root):
        self.root = root
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self._messages = queue.SimpleQueue()
        self._number = 0
        self._versions = {}
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()

    def initialize(self, options=None):
        folders = [{"uri": self.root.as_uri(), "name": "root"}]
        self.request(
            "initialize",
            processId=None,
            capabilities=CAPABILITIES,
            workspaceFolders=folders,
            initializationOptions=options,
        )
        self.notify("initialized")

    def notify(self, method, **params):
        self._send({"method": method, "params": params or (None if method == "exit" else {})})

    def request(self, method, **params):
        self._number += 1
        self._send({"id": self._number, "method": method, "params": params or None})
        answer = self.wait(lambda message: message.get("id") == self._number and "method" not in message)
        return answer["result"]

    def wait(self, wanted):
        while not wanted(message := self._messages.get(timeout=120)):
            pass
        return message

    def wait_for_silence(self, seconds):
        with contextlib.suppress(queue.Empty):
            while True:
                self._messages.get(timeout=seconds)

    def open(self, path):
        self._versions[path] = 1
        document = {"uri": path.as_uri(), "languageId": "python", "version": 1, "text": path.read_text()}
        self.notify("textDocument/didOpen", textDocument=document)

    def replace_line(self, path, line, text):
        self._versions[path] += 1
        change = {
            "range": {"start": {"line": line, "character": 0}, "end": {"line": line + 1, "character": 0}},
            "text": text + "\n",
        }
        self.notify(
            "textDocument/didChange",
            textDocument={"uri": path.as_uri(), "version": self._versions[path]},
            contentChanges=[change],
        )

    def _send(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def _read(self):
        stdout = self.process.stdout
        while line := stdout.readline():
            while stdout.readline().strip():
                pass
            self._messages.put(json.loads(stdout.read(int(line.split()[1]))))
