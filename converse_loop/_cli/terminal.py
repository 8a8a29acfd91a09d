"""Writing to the terminal. Text from a model, a tool or a file stays text, and never becomes a control sequence."""

import io
import logging
import re
from typing import TextIO

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


class Terminal:
    """Answers go to `out`, and everything else to `err`."""

    def __init__(self, out: TextIO, err: TextIO) -> None:
        self.out, self.err = out, err
        self._open_line: TextIO | None = None
        self._noted: set[str] = set()
        for stream in (out, err):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")

    def write(self, stream: TextIO, text: str) -> None:
        stream.write(printable(text))
        stream.flush()
        self._open_line = None if text.endswith("\n") else stream

    def end_line(self) -> None:
        if self._open_line:
            self.write(self._open_line, "\n")

    def answer(self, text: str) -> None:
        self.end_line()
        self.write(self.out, f"{text}\n")

    def note(self, text: str) -> None:
        self.end_line()
        self.write(self.err, f"{text}\n")

    def note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.note(text)

    def ask(self, question: str) -> str | None:
        """A line from the user, or None at the end of input."""
        self.end_line()
        self.err.write(printable(question))
        self.err.flush()
        try:
            return input()
        except EOFError:
            self.note("")
            return None


class LogLines(logging.Handler):
    """The library's warnings, one line each."""

    def __init__(self, terminal: Terminal, level: int) -> None:
        super().__init__(level)
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        self._terminal.note(record.getMessage())


def spending(tokens: int, cost: float | None) -> str:
    return f"{tokens:,} tokens" + ("" if cost is None else f", ${cost:,.4f}")
