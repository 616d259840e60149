"""Shows a job's output: from its files where they can be read, and else the journal's tails."""

import os
import sys
from collections.abc import Callable
from itertools import islice
from typing import BinaryIO

from tallyard.formats.human import plain
from tallyard.jobs.story import MemberRun, Story

_CLOCKS_DIFFER_S = 60
_BLOCK = 1 << 20


class _Stream:
    """One file. Several runs may append to it."""

    def __init__(self, path: str, sink: BinaryIO, prefix: bytes) -> None:
        self._path, self._sink, self._prefix = path, sink, prefix
        self._offset, self._unfinished = 0, b""

    def copy(self, since_ms: int) -> bool:
        """False if this machine has no such file, or only an older one with that path."""
        try:
            # Opened anew each time, since NFS shows another machine's writes only then.
            file = open(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb")  # noqa: SIM115
        except (OSError, ValueError):
            return False
        with file:
            is_older = os.fstat(file.fileno()).st_mtime < since_ms / 1000 - _CLOCKS_DIFFER_S
            if not os.path.isfile(self._path) or (is_older and not self._offset):
                return False
            file.seek(self._offset)
            while block := file.read(_BLOCK):
                self._offset += len(block)
                self.write(block)
        return True

    def write(self, data: bytes) -> None:
        """With a prefix, whole lines only, so that members' lines do not mix."""
        if self._prefix:
            *lines, self._unfinished = (self._unfinished + data).split(b"\n")
            if len(self._unfinished) > _BLOCK:
                lines, self._unfinished = [*lines, self._unfinished], b""
            data = b"".join(self._prefix + line + b"\n" for line in lines)
        self._sink.write(data)
        self._sink.flush()

    def finish(self) -> None:
        if self._unfinished:
            self.write(b"\n")


class Output:
    def __init__(self, story: Story, say: Callable[[str], None], rank: int | None = None) -> None:
        self._story, self._say, self._rank = story, say, rank
        self._streams: dict[str, _Stream] = {}
        self._open: list[MemberRun] = []
        self._taken = 0
        self._first_binds: dict[int | None, int] = {}
        self._elsewhere: set[int] = set()

    def show_more(self) -> None:
        runs = self._story.runs
        self._open += (
            run
            for run in islice(runs.values(), self._taken, None)
            if self._rank in (None, run.bind.rank or 0)
        )
        self._taken = len(runs)
        for run in self._open:
            self._show(run)
        self._open = [run for run in self._open if not run.is_over]

    def finish(self) -> None:
        self.show_more()
        for stream in self._streams.values():
            stream.finish()

    def _show(self, run: MemberRun) -> None:
        since = self._first_binds.setdefault(run.index, run.bind.time)
        if run.files is None:
            return
        out = self._stream(run, run.files.stdout, sys.stdout.buffer)
        err = self._stream(run, run.files.stderr, sys.stderr.buffer)
        is_here = out.copy(since)
        if not (err.copy(since) or is_here):
            if run.bind.seq not in self._elsewhere:
                self._elsewhere.add(run.bind.seq)
                self._say(_where(run))
            if run.outcome:
                out.write(_as_text(run.outcome.stdout))
                err.write(_as_text(run.outcome.stderr))
        if run.is_over:
            out.finish()
            err.finish()

    def _stream(self, run: MemberRun, path: str, sink: BinaryIO) -> _Stream:
        if path not in self._streams:
            is_task = bool(run.bind.job and run.bind.job.name != self._story.name)
            has_peers = (run.index is not None and not is_task) or (
                run.bind.rank is not None and self._rank is None
            )
            prefix = f"[{run.label}] ".encode() if has_peers else b""
            self._streams[path] = _Stream(path, sink, prefix)
        return self._streams[path]


def _where(run: MemberRun) -> str:
    assert run.files
    whose = f"the output of {run.label}" if run.label else "its output"
    rest = ""
    if run.bind.job and run.bind.job.tails:
        rest = "; this is its end" if run.outcome else "; its end is shown once it has ended"
    return f"{whose} is on node {run.bind.node}, in {run.files.stdout} and {run.files.stderr}{rest}"


def _as_text(tail: str) -> bytes:
    """Whoever may write a release chose this text, so it cannot move the cursor."""
    lines = tail.replace("\r\n", "\n").replace("\r", "\n").expandtabs().split("\n")
    return "\n".join(map(plain, lines)).encode()
