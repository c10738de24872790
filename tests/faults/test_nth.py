"""The Nth allocation, write or sync fails, for every N. brokerd goes on or exits with a reason, and keeps its word."""

import itertools
import os

import pytest
from harness import PATIENCE, SANITIZED
from rig import THOROUGH, Rig
from story import Story

FOR_GOOD = 1 << 30


def survives(module, kind, first, last, statuses):
    """False if the story has fewer such calls."""
    with Rig() as rig:
        print(fault := f"{kind} {first} {last}")
        story = Story(rig.start(module, FAULT=fault)).tell(disk_recovers=last != FOR_GOOD)
        status = rig.daemon.wait(PATIENCE)
        blown = rig.blown.exists()
        assert status == 0 or (blown and status in statuses and "brokerd: " in rig.log.read_text())
        assert blown or (story.errors == [] and len(story.ids) == len(story.allowed))
        story.verify(rig.start(), story.allowed)
        return blown


def count_faults(module, kind, statuses, step=1, lasting=False):
    for n in itertools.count(1, step):
        if not survives(module, kind, n, FOR_GOOD if lasting else n, statuses):
            return n - 1


@pytest.mark.skipif(SANITIZED, reason="a sanitizer has an allocator of its own")
@pytest.mark.parametrize("kind, step, at_least", [("malloc", 1, 50), ("sqlite", 1 if THOROUGH else 97, 1000)])
def test_an_allocation_fails(kind, step, at_least):
    """SQLite's thousands all reach brokerd as one code, so a quick run samples them."""
    assert count_faults("memory", kind, {os.EX_OSERR}, step) >= at_least


def test_a_write_fails():
    assert count_faults("disk", "write", {os.EX_CANTCREAT}) >= 100


def test_the_disk_fills_for_good():
    assert count_faults("disk", "write", {os.EX_CANTCREAT}, 1 if THOROUGH else 7, lasting=True) >= 100


@pytest.mark.parametrize("lasting", [False, True])
def test_a_sync_fails(lasting):
    assert count_faults("disk", "sync", {os.EX_IOERR}, lasting=lasting) >= 15
