"""Processes that share a folder broker across namespaces, where equal pids mean nothing."""

import os
import signal

import pytest
from commands import children_of, until_gone
from harness import PATIENCE, run
from untidy import EX_UNAVAILABLE, container, unshare


@pytest.fixture
def broker(new_broker):
    """brokerd is PID 1 too."""
    config = "[queue q]\nkill_after = 50ms"
    return new_broker("folder").start(config, within=container())


@pytest.fixture
def twins(broker):
    """Two workers, each PID 1, with no job yet."""
    twins = [broker.tenant(within=container()) for _ in range(2)]
    assert [twin.do("pid") for twin in twins] == ["1", "1"]
    return twins


def test_the_death_of_one_costs_only_its_own_job(broker, twins):
    broker.submit("q", "victim", "survivor")
    for twin in twins:
        twin.do("take")
    assert [worker["pid"] for worker in broker.stats()["workers"]] == [1, 1]
    twins[0].kill()
    broker.await_recovery()
    assert (broker.counts()["queued"], broker.counts()["running"]) == (1, 1)
    twins[1].do("finish")
    assert broker.drain() == ["victim"]
    assert broker.counts()["done"] == 2
    broker.assert_tidy()


def test_a_newcomer_with_the_same_pid_inherits_nothing(broker, twins):
    (job,) = broker.submit("q", "job")
    twins[0].do("take")
    (brokerd,) = children_of(broker.daemon.pid)
    os.kill(brokerd, signal.SIGSTOP)
    twins[0].kill()
    twins[1].do("open", "reserve kept")
    os.kill(brokerd, signal.SIGCONT)
    assert twins[1].do("take") == job
    twins[1].do("finish", "commit")
    assert broker.drain() == ["kept"]
    broker.assert_tidy()


def test_a_frozen_one_is_not_taken_for_dead(broker, twins):
    broker.submit("q", "job")
    twins[0].do("take")
    os.kill(twins[0].pid, signal.SIGSTOP)
    twins[1].do("open")
    twins[1].kill()
    broker.await_recovery()
    assert broker.counts()["running"] == 1
    os.kill(twins[0].pid, signal.SIGCONT)
    twins[0].do("finish")
    assert broker.drain() == []


def test_a_timeout_kills_the_one_that_overran(broker, twins):
    broker.submit("q", "patient")
    twins[0].do("take")
    (late,) = broker.submit("q", "late", "--timeout", "10ms", "--attempts", "1")
    twins[1].do("take")
    until_gone([twins[1].pid])
    assert b"dead" in broker.weir("wait", late, status=1).stderr
    twins[0].do("finish")
    assert broker.is_up()


def test_the_next_brokerd_adopts_from_another_container(broker, twins):
    broker.submit("q", "victim", "survivor")
    for twin in twins:
        twin.do("take")
    (brokerd,) = children_of(broker.daemon.pid)
    broker.kill()
    until_gone([brokerd])
    twins[0].kill()
    broker.start(within=container())
    twins[1].do("finish")
    assert broker.drain() == ["victim"]
    broker.assert_tidy()


def test_the_folder_may_be_mounted_under_another_path(broker, tmp_path):
    script = 'mount --bind "$0" "$1" && exec weir -b "$1" submit q --key k mounted'
    run(*unshare("--mount", "--keep-caps"), "sh", "-c", script, broker.name, tmp_path, env=broker.env)
    assert broker.drain() == ["mounted"]


def test_a_second_brokerd_in_another_container_is_refused(new_broker, kind):
    broker = new_broker(kind).start()
    job = broker.submit("q", "job", "--key", "k")
    inode = broker.socket.stat().st_ino
    assert "running" in broker.refusal(EX_UNAVAILABLE, state=broker.folder / "other", within=container())
    assert broker.socket.stat().st_ino == inode
    assert broker.submit("q", "job", "--key", "k") == job
    assert broker.drain() == ["job"]


def test_brokerd_as_pid_1_stops_in_order_at_sigterm(broker):
    broker.submit("q", "saved")
    (brokerd,) = children_of(broker.daemon.pid)
    os.kill(brokerd, signal.SIGTERM)
    assert broker.daemon.wait(PATIENCE) == 0
    assert broker.start().drain() == ["saved"]


@pytest.mark.parametrize("size, status", [("64m", 0), ("8m", 73)])
def test_the_default_segment_fits_a_containers_memory_or_is_refused(new_broker, size, status):
    script = "mount -t tmpfs -o size=$0 tmpfs /dev/shm && brokerd --detach && weir submit q x && weir stop"
    within = unshare("--pid", "--mount-proc", "--keep-caps")
    done = run(*within, "sh", "-c", script, size, env=new_broker().env, status=status)
    assert status == 0 or b"lower memory" in done.stderr
