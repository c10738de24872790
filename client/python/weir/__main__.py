"""python -m weir work MODULE [-j N]"""

from __future__ import annotations

import argparse
import errno
import importlib
import os
import signal
import sys
from typing import NoReturn

from . import __version__
from ._errors import Error
from ._pool import Pool, say
from ._worker import Worker

INTERRUPTED = 130
MAX_PROCESSES = 1024
EXIT_CODES = {
    errno.EBUSY: os.EX_TEMPFAIL,
    errno.EINVAL: os.EX_DATAERR,
    errno.ENOTCONN: os.EX_UNAVAILABLE,
    errno.ESHUTDOWN: os.EX_UNAVAILABLE,
    errno.ENOSPC: os.EX_CANTCREAT,
    errno.EPROTO: os.EX_PROTOCOL,
    errno.EACCES: os.EX_NOPERM,
}


class NoWorker(Exception):
    """The command line names no usable worker."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(os.EX_USAGE, f"weir: {message}\n")


def find_worker(target: str) -> Worker:
    """A fault inside the module keeps its traceback."""
    module_name, _, attribute = target.partition(":")
    if "/" in module_name or os.path.isfile(module_name) and module_name.endswith(".py"):
        module_name = os.path.relpath(module_name).removesuffix(".py").replace("/", ".")
    if not module_name or module_name.startswith("."):
        raise NoWorker(f"{target!r} is not a module under this folder; give one such as app.tasks")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise NoWorker(f"there is no module {module_name} in this folder or on PYTHONPATH") from None

    workers = {
        value: name for name, value in vars(module).items() if isinstance(value, Worker) and attribute in ("", name)
    }
    if not workers:
        raise NoWorker(f"{module_name} has no weir.Worker; write `{attribute or 'worker'} = weir.Worker()` in it")
    if len(workers) > 1:
        choices = ", ".join(f"{module_name}:{name}" for name in workers.values())
        raise NoWorker(f"{module_name} has several workers; choose one of {choices}")
    (worker,) = workers
    if not worker._handlers:
        raise NoWorker(f"the worker in {module_name} has no handler; add one with @worker.handler(QUEUE)")
    return worker


def main() -> int:
    parser = Parser(prog="python -m weir", description="Runs Python workers for Weir. See weir-python(7).")
    parser.add_argument("--version", action="version", version=f"weir {__version__}")
    work = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "work",
        help="run the handlers of a module",
        description="Runs the handlers of a module's weir.Worker, one job at a time in each process.",
        epilog="example: python -m weir work app.tasks -j 8",
    )
    work.add_argument("module", metavar="MODULE[:WORKER]", help="a module, such as app.tasks")
    work.add_argument("-j", "--jobs", type=int, metavar="N", help="processes; default: one a core")
    work.add_argument("-b", "--broker", metavar="NAME", help="default: the worker's own, or else $WEIR_BROKER")
    args = parser.parse_args()
    if args.jobs is not None and not 1 <= args.jobs <= MAX_PROCESSES:
        work.error(f"-j takes 1 to {MAX_PROCESSES}")

    if args.broker is not None:
        os.environ["WEIR_BROKER"] = args.broker  # for the module's clients too
    try:
        worker = find_worker(args.module)
    except NoWorker as error:
        work.error(str(error))
    worker.name = args.broker or worker.name
    try:
        with worker._attached():
            pass  # so that a fault is reported once, and not by every process
    except Error as error:
        say(error.strerror)
        return EXIT_CODES.get(error.errno, 1)
    stopped_by = Pool(worker, args.jobs or len(os.sched_getaffinity(0))).run()
    return INTERRUPTED if stopped_by == signal.SIGINT else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
