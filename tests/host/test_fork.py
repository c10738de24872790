"""A client that forks, execs, closes its descriptors or changes user after opening."""

from errno import EBUSY

import pytest
from untidy import STRANGER, require_users


def test_both_sides_submit(broker):
    parent = broker.tenant()
    ids = [parent.do("open", "submit before")]
    child = parent.fork()
    for n in range(20):
        ids += [child.do(f"submit child{n}"), parent.do(f"submit parent{n}")]
    assert len(set(ids)) == 41
    assert broker.drain() == ["before"] + [f"{side}{n}" for n in range(20) for side in ("child", "parent")]
    broker.assert_tidy()


def test_each_side_gets_its_own_answers_from_brokerd(broker):
    parent = broker.tenant()
    ids = {"a": parent.do("open", "keyed a"), "b": parent.do("keyed b")}
    child = parent.fork()
    for _ in range(100):
        parent.send("keyed a")
        child.send("keyed b")
        assert (parent.hear(), child.hear()) == ((0, ids["a"]), (0, ids["b"]))
    child.do("close")
    assert parent.do("keyed a") == ids["a"]


@pytest.mark.parametrize("child_does", ["pid", "offer x"])
def test_a_child_does_not_keep_its_dead_parents_permit(new_broker, child_does):
    broker = new_broker().start("cap = 1")
    parent = broker.tenant()
    parent.do("open", "reserve lost")
    child = parent.fork()
    assert child.attempt(child_does) == (0 if child_does == "pid" else -EBUSY)
    parent.kill()
    broker.submit("q", "first", "--admit-timeout", "30s")
    assert broker.drain() == ["first"]
    child.do("submit second")
    assert broker.drain() == ["second"]
    broker.assert_tidy()


def test_a_child_does_not_keep_its_dead_parents_job(broker):
    broker.submit("q", "job")
    parent = broker.tenant()
    parent.do("take")
    child = parent.fork()
    parent.kill()
    assert broker.drain() == ["job"]
    child.do("pid")
    broker.assert_tidy()


@pytest.mark.parametrize("child_first", ["pid", "submit own"])
@pytest.mark.parametrize("child_does", ["close", "abort", "commit", "exec"])
def test_a_child_cannot_spend_its_parents_reservation(broker, child_first, child_does):
    parent = broker.tenant()
    parent.do("open", "reserve kept")
    child = parent.fork()
    child.do(child_first)
    assert (child.attempt(child_does) != 0) == (child_does == "commit")
    child.kill()
    broker.await_recovery()
    parent.do("commit")
    assert broker.drain() == [*child_first.split()[1:], "kept"]
    broker.assert_tidy()


def test_a_dead_childs_permit_comes_back_while_its_parent_lives(new_broker):
    broker = new_broker().start("cap = 1")
    parent = broker.tenant()
    parent.do("open")
    child = parent.fork()
    child.do("reserve lost")
    assert parent.attempt("offer x") == -EBUSY
    child.kill()
    parent.do("submit after")
    assert broker.drain() == ["after"]


def test_an_exec_is_a_death(broker):
    broker.submit("q", "job")
    tenant = broker.tenant()
    tenant.do("take", "open", "reserve lost", "exec")
    assert broker.drain() == ["job"]
    broker.assert_tidy()


def test_closing_every_descriptor_is_no_death(broker):
    tenant = broker.tenant()
    tenant.do("open", "keyed running", "take", "reserve reserved", "closefrom")
    broker.await_recovery()
    assert broker.counts()["running"] == 1
    tenant.do("finish", "commit", "keyed after")
    assert broker.drain() == ["reserved", "after"]
    broker.assert_tidy()


def test_a_handle_outlasts_the_right_to_open_it(new_broker, kind):
    require_users()
    broker = new_broker(kind).start()
    tenant = broker.tenant()
    tenant.do("open", f"become {STRANGER}")
    broker.await_recovery()
    tenant.do("submit job")
    assert broker.drain() == ["job"]
