"""The command on a pseudo-terminal, as a person would use it."""

import os
import select
import subprocess
import termios
from typing import Any

from harness import FINDINGS, TANDEM

PROMPT = "\x1b[?2004h> "
PATIENCE_SECONDS = 120


class Terminal:
    def __init__(self, *args: Any, stdout: int | None = None, **env: str) -> None:
        self.near, self.far = os.openpty()
        termios.tcsetwinsize(self.far, (24, 200))
        self.settings = termios.tcgetattr(self.far)
        self.unread = b""
        # setsid(1) makes it the controlling terminal, so that Ctrl-C becomes a signal.
        self.process = subprocess.Popen(
            ["setsid", "--ctty", TANDEM, *map(str, args)],
            stdin=self.far,
            stdout=stdout or self.far,
            stderr=self.far,
            env={**os.environ, "TERM": "xterm", "LC_ALL": "C", "EDITRC": os.devnull, **env},
        )

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.near)
        os.close(self.far)

    def press(self, keys: str) -> None:
        os.write(self.near, keys.encode(errors="surrogateescape"))

    def read_until(self, text: str) -> str:
        """What comes before it, with LF for CRLF."""
        while text.encode() not in self.unread:
            assert select.select([self.near], [], [], PATIENCE_SECONDS)[0], self.unread[-500:]
            self.unread += os.read(self.near, 1 << 16)
        before, _, self.unread = self.unread.partition(text.encode())
        shown = before.decode().replace("\r\n", "\n")
        assert not FINDINGS.search(shown), shown
        return shown

    def say(self, keys: str) -> str:
        """Presses them and Enter. Gives what is shown from then to the next prompt."""
        self.press(keys + "\r")
        return self.read_until(PROMPT).rpartition("\x1b[?2004l")[2]

    def wait(self) -> int:
        """The exit status. The terminal must be as it was found."""
        while self.process.poll() is None:
            if select.select([self.near], [], [], 0.02)[0]:
                self.unread += os.read(self.near, 1 << 16)
        assert termios.tcgetattr(self.far) == self.settings
        assert not FINDINGS.search(self.unread.decode(errors="replace"))
        return self.process.returncode
