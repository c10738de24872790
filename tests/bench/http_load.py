"""usage: http_load.py [SECONDS]

Loads weir-http, brokerd and a worker that only checksums, with the body and wrk settings of `gopeers http`.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PAYLOAD = '{"data":"' + "x" * 64 + '"}'
SCRIPT = f"""wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = '{{"payloads":[{PAYLOAD}]}}'
"""
PATIENCE = 30


def output(*argv: str) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    if found is None:
        sys.exit(f"expected {pattern} in: {text}")
    return found[1]


def start(stack: contextlib.ExitStack, *argv: str) -> tuple[subprocess.Popen[str], str]:
    """Returns the process and the first line that it prints."""
    process = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
    stack.callback(process.kill)
    assert process.stdout is not None
    return process, process.stdout.readline()


def stop(process: subprocess.Popen[str]) -> str:
    process.terminate()
    text = process.communicate(timeout=PATIENCE)[0]
    if process.returncode != 0:
        sys.exit(f"{process.args!r} exited {process.returncode}: {text}")
    return text


def measure(stack: contextlib.ExitStack, seconds: int) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (folder / "post.lua").write_text(SCRIPT)
    os.environ["WEIR_BROKER"] = f"bench-http-{os.getpid()}"
    with (folder / "log").open("w") as log:
        argv = ["brokerd", "--detach", "-c", os.devnull, "--state", str(folder / "state")]
        if subprocess.run(argv, stdout=log, stderr=log).returncode != 0:
            sys.exit((folder / "log").read_text())
    stack.callback(output, "weir", "stop", "--grace", "1s")
    worker, greeting = start(stack, os.environ["WEIR_BUILD"] + "/tests/bench/checksum", "load")
    find("(ready)", greeting)
    server, greeting = start(stack, "weir-http", "--listen", "127.0.0.1:0")
    url = find(r"(http://\S+)", greeting) + "/v1/queues/load/batch"

    report = output("wrk", "-t1", "-c64", f"-d{seconds}s", "-s", str(folder / "post.lua"), url)
    if re.search("Non-2xx|Socket errors", report):
        sys.exit(report)
    peak = int(find(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text()))
    stop(server)
    subprocess.run(["weir", "wait", "--queue", "load"], check=True, timeout=PATIENCE)
    jobs, total = map(int, stop(worker).split())
    stats = json.loads(output("weir", "stats", "--json"))
    answered = int(find(r"(\d+) requests in", report))
    if not answered <= jobs == stats["accepted"] == stats["done"] or total != jobs * sum(PAYLOAD.encode()):
        sys.exit(f"{answered} answered, {stats['accepted']} accepted, {jobs} handled with a sum of {total}")

    rate = float(find(r"Requests/sec:\s+(\S+)", report))
    print(f"weir-http rate {rate:.0f} req/s")
    print(f"weir-http minute {60 * rate:.0f} req/min")
    print(f"weir-http memory {peak / 1024:.1f} MiB")


if __name__ == "__main__":
    with contextlib.ExitStack() as cleanup:
        measure(cleanup, int(sys.argv[1]) if len(sys.argv) > 1 else 2)
