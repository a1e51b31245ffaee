"""Copies of one ledger, which follow its log in the history database."""

import contextlib
import sqlite3

import pytest

from fleet.research.ledger import shared
from fleet.research.ledger.shared import SharedLedger
from fleet.research.questions import read_questions
from fleet.stores.history.research import LeaseLost, Record, ResearchStore
from tests.research.sheets import finish, outcome_of, sheet_of


@pytest.fixture
def store(tmp_path):
    store = ResearchStore(f"sqlite:///{tmp_path}/history.sqlite")
    store.ensure(Record("id", "", 1))
    yield store
    store.database.close()


@pytest.fixture
def copy(store, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda name, *leases: stack.enter_context(SharedLedger(tmp_path / name, store, "id", lambda h: h, leases))


@pytest.fixture
def add(tmp_path):
    heading = sheet_of(tmp_path / "q.csv", "question\n" + "".join(f"Q{n}?\n" for n in range(600))).heading
    return lambda ledger: ledger.add(heading, read_questions(heading.spec, {}).rows, {})


def contents(ledger):
    return [line for line in ledger.db.iterdump() if line.startswith("INSERT")]


def test_copies_that_are_new_or_behind_come_out_the_same_after_a_compaction(store, copy, add, monkeypatch):
    monkeypatch.setattr(shared, "_WORTH_COMPACTING", -(2**40))
    writer = copy("writer")
    finish(add(writer), outcome_of("Yes")).approve(0, "answer")
    assert contents(copy("behind")) == contents(writer)
    for _ in range(7):  # so that the oldest are removed
        add(writer)
    assert contents(copy("current")) == contents(writer)
    before = store.used("")
    writer.compact()
    writer.sheets()[-1].correct(1, "answer", "No")
    assert store.used("") < before
    assert contents(copy("new")) == contents(copy("behind")) == contents(copy("current")) == contents(writer)


def test_nothing_is_written_outside_a_transaction_or_after_a_lease_is_lost(store, copy, add, tmp_path):
    with store.lease("run") as lease:
        sheet = add(stale := copy("stale", lease))
    before = contents(stale)
    with pytest.raises(LeaseLost):
        sheet.correct(0, "answer", "Too late")
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        stale.db.execute("DELETE FROM rows")
    assert contents(stale) == contents(copy("new")) == before
