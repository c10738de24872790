"""Keeps a number of forked worker processes running."""

from __future__ import annotations

import ctypes
import os
import select
import signal
import sys
import time
import traceback
from dataclasses import dataclass
from typing import NoReturn

from ._errors import Error
from ._worker import Worker

PR_SET_PDEATHSIG = 1
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)
FIRST_BACKOFF, LAST_BACKOFF = 0.05, 5.0  # seconds; a process that outlives the last starts over


@dataclass
class Seat:
    pid: int = 0
    since: float = 0  # when its process started, or is due to
    backoff: float = FIRST_BACKOFF


def say(message: str) -> None:
    print(f"weir: {message}", file=sys.stderr, flush=True)


class Pool:
    def __init__(self, worker: Worker, size: int) -> None:
        self.worker = worker
        self.seats = [Seat() for _ in range(size)]
        self.stopped_by = 0
        self.signalled, self.wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def run(self) -> int:
        """Returns the signal that stopped it. The first lets running jobs finish, and a second kills."""
        signal.set_wakeup_fd(self.wakeup)
        for number in SIGNALS:
            signal.signal(number, lambda number, frame: None)
        while not self.stopped_by or any(seat.pid for seat in self.seats):
            if select.select([self.signalled], [], [], self.fill_seats())[0]:
                for received in os.read(self.signalled, 64):
                    if received in (signal.SIGINT, signal.SIGTERM):
                        self.stop(received)
                self.reap()
        return self.stopped_by

    def fill_seats(self) -> float | None:
        """Returns how long until the next process is due."""
        if self.stopped_by:
            return None
        now = time.monotonic()
        for seat in self.seats:
            if not seat.pid and seat.since <= now:
                seat.pid, seat.since = self.fork(), now
        return min((seat.since - now for seat in self.seats if not seat.pid), default=None)

    def stop(self, received: int) -> None:
        if received == signal.SIGINT and not self.stopped_by:
            say("finishing the running jobs; Ctrl-C again kills them")
        for seat in self.seats:
            if seat.pid:
                os.kill(seat.pid, signal.SIGKILL if self.stopped_by else signal.SIGTERM)
        self.stopped_by = received

    def reap(self) -> None:
        for seat in self.seats:
            pid, status = os.waitpid(seat.pid, os.WNOHANG) if seat.pid else (0, 0)
            if not pid:
                continue
            now, code = time.monotonic(), os.waitstatus_to_exitcode(status)
            backoff = FIRST_BACKOFF if now - seat.since > LAST_BACKOFF else seat.backoff
            seat.pid, seat.since, seat.backoff = 0, now + backoff, min(2 * backoff, LAST_BACKOFF)
            if not self.stopped_by:
                how = f"exited with status {code}" if code >= 0 else f"died of signal {-code}"
                say(f"worker process {pid} {how}; starting another")

    def fork(self) -> int:
        sys.stdout.flush()
        sys.stderr.flush()
        parent = os.getpid()
        # Until the child has handlers of its own, a signal to it would be reported as one to its parent.
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        pid = os.fork()
        if pid == 0:
            self.work(parent)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        return pid

    def work(self, parent: int) -> NoReturn:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            os.close(self.signalled)
            os.close(self.wakeup)
            for number in SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            if os.getppid() == parent:
                self.worker.run()
            status = 0
        except SystemExit as request:
            status = request.code if isinstance(request.code, int) else int(request.code is not None)
        except Error as error:
            say(error.strerror)
        except Exception:
            traceback.print_exc()
        finally:
            try:
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                os._exit(status)  # the parent's atexit functions are not the child's to run
