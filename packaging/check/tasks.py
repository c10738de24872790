"""A worker for the installed Python package."""

import weir

worker = weir.Worker()


@worker.handler("python")
def shout(job: weir.Job) -> bytes:
    return job.payload.upper()
