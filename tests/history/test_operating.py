"""What an operator sees of the history database."""

import psycopg
import pytest

from fleet.cluster.client.diagnostics import check_history
from fleet.event_loop import wait_for
from fleet.stores.history import database
from fleet.stores.redis.history import announce


def test_doctor_says_whether_there_is_a_database_and_whether_it_answers(cluster, postgres):
    assert "FLEET_HISTORY_URL" in check_history(cluster).message
    wait_for(announce(cluster.store.link, postgres.url("missing")))
    down = check_history(cluster)
    wait_for(announce(cluster.store.link, postgres.new_database()))
    up = check_history(cluster)
    assert (down.level, up.level) == ("failed", "ok") and "secret" not in down.message + up.message


def test_a_writer_that_freezes_with_the_lock_is_cut_off(postgres, monkeypatch):
    monkeypatch.setattr(database, "_FROZEN_SECONDS", 0)
    url = postgres.new_database()
    frozen, other = database.Sql(url), database.Database(url)
    wait_for(other.read(lambda sql: None))
    (unfinished := frozen.transaction(writes=True)).__enter__()
    assert wait_for(other.write(lambda sql: sql.rows("SELECT 1"))) == [(1,)]
    with pytest.raises(psycopg.OperationalError):
        unfinished.__exit__(None, None, None)
    frozen.close(), other.close()
