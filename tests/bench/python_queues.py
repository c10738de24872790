"""One Python producer to one Python worker, a job at a time: python_queues.py weir|multiprocessing"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

import weir

CAP = 10_000
SECONDS = 1
END = b""

Submit = Callable[[bytes], object]
forking = multiprocessing.get_context("fork")


def weir_worker(broker: str, report: Connection) -> None:
    worker = weir.Worker(broker)
    count = checksum = 0

    @worker.handler("bench")
    def handle(job: weir.Job) -> None:
        nonlocal count, checksum
        if job.payload == END:
            report.send((count, checksum))
        else:
            count, checksum = count + 1, zlib.crc32(job.payload, checksum)

    worker.run()


def multiprocessing_worker(queue: multiprocessing.Queue[bytes], report: Connection) -> None:
    count = checksum = 0
    while True:
        payload = queue.get()
        if payload == END:
            report.send((count, checksum))
        else:
            count, checksum = count + 1, zlib.crc32(payload, checksum)


@contextlib.contextmanager
def process(target: Callable[..., None], *args: object) -> Iterator[None]:
    child = forking.Process(target=target, args=args)
    child.start()
    try:
        yield
    finally:
        child.terminate()
        child.join()


@contextlib.contextmanager
def through_weir(report: Connection) -> Iterator[Submit]:
    broker = f"bench-{os.getpid()}"
    with tempfile.TemporaryDirectory() as state:
        subprocess.run(["brokerd", "-b", broker, "-c", os.devnull, "--state", state, "--detach"], stdout=2, check=True)
        try:
            with process(weir_worker, broker, report):
                yield weir.Client(broker).queue("bench").submit
        finally:
            subprocess.run(["weir", "stop", "-b", broker], stdout=2, check=True)


@contextlib.contextmanager
def through_multiprocessing(report: Connection) -> Iterator[Submit]:
    queue: multiprocessing.Queue[bytes] = forking.Queue(CAP)
    with process(multiprocessing_worker, queue, report):
        yield queue.put


def measure(submit: Submit, reports: Connection) -> float:
    def tally() -> object:
        submit(END)
        return reports.recv() if reports.poll(20) else None

    tally()  # the worker is up
    count = checksum = 0
    start = time.monotonic()
    while time.monotonic() - start < SECONDS:
        for number in range(count, count + 1000):
            payload = number.to_bytes(8, "little") * 8
            checksum = zlib.crc32(payload, checksum)
            submit(payload)
        count += 1000
    if tally() != (count, checksum):
        sys.exit("count or checksum differs")
    return count / (time.monotonic() - start)


def main() -> None:
    routes = {"weir": through_weir, "multiprocessing": through_multiprocessing}
    if len(sys.argv) != 2 or sys.argv[1] not in routes:
        sys.exit(__doc__)
    reports, report = forking.Pipe(duplex=False)
    with routes[sys.argv[1]](report) as submit:
        print(f"python-{sys.argv[1]} rate {measure(submit, reports):.0f} jobs/s")


if __name__ == "__main__":
    main()
