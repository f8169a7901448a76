"""A program in a terminal: keys go in, and the screen can be read."""

import contextlib
import os
import pty
import subprocess
import termios
import threading

import pyte

from tests.editors.scene import until


class _Screen(pyte.Screen):
    def report_device_status(self, *_, **__):
        """pyte raises on the private queries that editors make."""

    def select_graphic_rendition(self, *attributes, private=False):
        if not private:
            super().select_graphic_rendition(*attributes)


class Terminal:
    def __init__(self, command, folder, columns=100, rows=30):
        self.screen = _Screen(columns, rows)
        self._lock = threading.Lock()
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (rows, columns))
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"TERM": "linux", "COLORTERM": "truecolor", "LANG": "C.UTF-8"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        os.close(theirs)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._reader.join(10)
        os.close(self._ours)

    @property
    def text(self):
        with self._lock:
            return "\n".join(line.rstrip() for line in self.screen.display)

    def send(self, keys):
        os.write(self._ours, keys.encode())

    def shows(self, words):
        return until(lambda: self.text, lambda text: words in text)

    def hides(self, words):
        return until(lambda: self.text, lambda text: words not in text)

    def _read(self):
        stream = pyte.ByteStream(self.screen)
        # Reading fails once the program has gone.
        with contextlib.suppress(OSError):
            while data := os.read(self._ours, 65536):
                with self._lock:
                    stream.feed(data)
