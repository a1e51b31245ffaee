"""The ledger's tables, and the way to them from earlier formats.

``sheets``    one for each run of the command, with its settings
``rows``      that run's copy of its table; ``outcomes`` there says which outcome gives each of the row's cells,
              and ``statuses``, ``cost`` and ``seconds`` repeat what those say, so that rows can be counted quickly
``jobs``      the jobs submitted for a sheet; ``items`` has the row and the fields that each item was asked
``outcomes``  what an asking gave. A cell is found again by its question's ``key``, the settings' ``identity``,
              and its field's digest in ``fields``
``corpora``   the digest of every file in each version of a corpus, to tell whose sources changed
``reviews``   what people approved or corrected
``outputs``   the tables that were written; ``written`` has their rows, to tell a person's edits by, and ``notes``
              what a person wrote outside the answers
"""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from fleet.core.errors import FleetError
from fleet.research.questions import RowNames
from fleet.research.tables.row import cell_text

FORMAT_VERSION = 3
_TABLES = """
CREATE TABLE sheets (id INTEGER PRIMARY KEY AUTOINCREMENT, input, identity, heading, reused_up_to DEFAULT 0);
CREATE TABLE rows (
    sheet INTEGER, position INTEGER, name TEXT, key TEXT, question, documents, fields, cells, skip, outcomes,
    PRIMARY KEY (sheet, position));
CREATE INDEX rows_of_key ON rows (sheet, key);
CREATE INDEX rows_of_name ON rows (sheet, name);
CREATE TABLE jobs (id TEXT PRIMARY KEY, sheet INTEGER, escalation, open);
CREATE TABLE items (
    job TEXT, item INTEGER, sheet INTEGER, position INTEGER, key TEXT, fields TEXT, done,
    PRIMARY KEY (job, item), UNIQUE (job, key, fields));
CREATE INDEX items_waiting ON items (job, item) WHERE done IS NULL;
CREATE TABLE outcomes (id INTEGER PRIMARY KEY, key TEXT, identity TEXT, fields, corpus, data);
CREATE INDEX outcomes_of_key ON outcomes (identity, key);
CREATE TABLE IF NOT EXISTS corpora (version TEXT PRIMARY KEY, digests);
CREATE TABLE reviews (id INTEGER PRIMARY KEY, key TEXT, row, scope, output, corpus, outcome, data);
CREATE INDEX reviews_of_key ON reviews (key);
CREATE TABLE outputs (path TEXT PRIMARY KEY, digest, layout);
CREATE TABLE written (output TEXT, row TEXT, run_id TEXT, key, corpus, outcomes, texts, UNIQUE (output, row, run_id));
CREATE INDEX written_of_run ON written (output, run_id);
CREATE TABLE notes (output TEXT, key TEXT, row TEXT, texts, PRIMARY KEY (output, key, row))
"""
# Format 1 kept a question's digest and the identity in one key, and its identity covered the fields too. Its outcomes
# keep that identity, with no ``fields``, until a run with the same settings takes them over: see Ledger.adopt.
_FROM_1 = """
INSERT INTO sheets SELECT id, input, identity, heading,
    (SELECT coalesce(max(outcome), 0) FROM old_rows WHERE sheet = old_sheets.id AND reused) FROM old_sheets;
INSERT INTO jobs SELECT job, id, NULL, open FROM old_sheets WHERE job IS NOT NULL ORDER BY id;
INSERT INTO outcomes SELECT id, substr(key, 1, 32), substr(key, 33), NULL, corpus, data FROM old_outcomes
"""


class Connection(sqlite3.Connection):
    writing: Callable[[], AbstractContextManager[None]] | None = None
    """What a transaction is, if the ledger is shared."""


def transaction(db: sqlite3.Connection) -> AbstractContextManager[None]:
    """Every write is in one. One inside another is part of it."""
    if db.in_transaction:
        return nullcontext()
    return db.writing() if isinstance(db, Connection) and db.writing else locally(db)


@contextmanager
def locally(db: sqlite3.Connection) -> Iterator[None]:
    try:
        db.execute("BEGIN IMMEDIATE")
        with db:
            yield
    except sqlite3.OperationalError as error:
        raise FleetError(f"The database in which answers are kept cannot be written: {error}.") from None


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def upgrade(db: sqlite3.Connection) -> None:
    """Make the tables, or migrate them: all at once or not at all."""
    db.execute("PRAGMA journal_mode = WAL")
    with transaction(db):
        if (version := version_of(db)) >= FORMAT_VERSION:  # another process was first
            return
        if version < 2:
            _make_format_2(db, from_1=bool(version))
        for column in ("statuses", "cost", "seconds"):  # Rows that lack them are counted from their outcomes.
            db.execute(f"ALTER TABLE rows ADD COLUMN {column}")
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _make_format_2(db: sqlite3.Connection, from_1: bool) -> None:
    replaced = ("sheets", "rows", "outcomes") if from_1 else ()
    for table in replaced:
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    for statement in (_TABLES + (";" + _FROM_1) * from_1).split(";"):
        db.execute(statement)
    if from_1:
        _move_rows(db)
    for table in replaced:
        db.execute(f"DROP TABLE old_{table}")


def _move_rows(db: sqlite3.Connection) -> None:
    for sheet, heading, job in db.execute("SELECT id, heading, job FROM old_sheets").fetchall():
        names, width = RowNames(), len(json.loads(heading)["spec"]["fields"])
        old = """SELECT position, substr(key, 1, 32), item, outcome, question, cells, skip
                 FROM old_rows WHERE sheet = ? ORDER BY position"""
        for position, key, item, outcome, question, cells, skip in db.execute(old, (sheet,)):
            name = names.next(map(cell_text, json.loads(cells)[1]))
            row = (sheet, position, name, key, question, cells, skip, json.dumps([outcome] * width))
            db.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?, NULL, NULL, ?, ?, ?)", row)
            if job and item is not None:
                asked = (job, item, sheet, position, key, json.dumps(list(range(width))), outcome and 1)
                db.execute("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?)", asked)
