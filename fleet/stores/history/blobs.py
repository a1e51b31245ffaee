"""Data that a submitter hands to the workers, such as the text of documents.

A blob is kept for as long as one of the jobs that own it. Its key should be a digest, since it is never overwritten.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from fleet.stores.history.database import Database, Sql, compress, decompress

_BYTES_AT_ONCE = 2**24


class Blobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def keep(self, job_id: str, keys: Sequence[str]) -> list[str]:
        """Make a job, which need not exist yet, an owner of these keys. Gives those that have no blob."""

        def keep(sql: Sql) -> list[str]:
            _own(sql, job_id, keys)
            there = {key for (key,) in sql.among("SELECT key FROM fleet_blobs WHERE key IN (??)", keys)}
            return [key for key in keys if key not in there]

        return await self._database.write(keep)

    async def put(self, job_id: str, blobs: Mapping[str, bytes]) -> None:
        page: dict[str, bytes] = {}

        def put(sql: Sql) -> None:
            _own(sql, job_id, list(page))
            rows = [(key, compress(data)) for key, data in page.items()]
            sql.many("INSERT INTO fleet_blobs VALUES (?, ?) ON CONFLICT DO NOTHING", rows)

        size = 0
        for number, (key, data) in enumerate(blobs.items(), 1):
            page[key], size = data, size + len(data)
            if size >= _BYTES_AT_ONCE or number == len(blobs):
                await self._database.write(put)
                page, size = {}, 0

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Unknown keys are left out."""
        query = "SELECT key, data FROM fleet_blobs WHERE key IN (??)"
        return await self._database.read(lambda sql: {key: decompress(data) for key, data in sql.among(query, keys)})


def _own(sql: Sql, job_id: str, keys: Sequence[str]) -> None:
    rows = [(job_id, key, int(time.time() * 1000)) for key in keys]
    sql.many(
        "INSERT INTO fleet_blob_owners VALUES (?, ?, ?) ON CONFLICT (job, key) DO UPDATE SET at = excluded.at", rows
    )


def forget(sql: Sql, job_ids: Sequence[str]) -> None:
    keys = {key for (key,) in sql.among("DELETE FROM fleet_blob_owners WHERE job IN (??) RETURNING key", job_ids)}
    unowned = "NOT EXISTS (SELECT 1 FROM fleet_blob_owners o WHERE o.key = fleet_blobs.key)"
    sql.among(f"DELETE FROM fleet_blobs WHERE {unowned} AND key IN (??)", list(keys))


def owners_without_a_job(sql: Sql, before: int) -> list[str]:
    query = (
        "SELECT job FROM fleet_blob_owners GROUP BY job HAVING MAX(at) < ? AND job NOT IN (SELECT id FROM fleet_jobs)"
    )
    return [job for (job,) in sql.rows(query, before)]
