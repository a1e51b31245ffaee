"""Operations that share a script call share nothing else."""

import asyncio

from fleet import FleetError
from fleet.core.history import Note
from fleet.stores.redis import connection as redis_link
from tests.contract.holders import open_root

MEBIBYTE = 2**20


def test_an_operation_that_cannot_be_sent_fails_none_of_its_neighbours(redis_url, monkeypatch):
    monkeypatch.setattr(redis_link, "_LARGEST_OPERATION", MEBIBYTE)

    async def main():
        async with open_root("redis", redis_url) as root:
            store, id = root.store, root.state.id
            too_large = store.append(id, "k", Note("n", "x" * MEBIBYTE, 1))
            return await asyncio.gather(store.pause(id, "\ud800"), too_large, root.finish(), return_exceptions=True)

    unpackable, too_large, verdict = asyncio.run(main())
    assert isinstance(unpackable, UnicodeError) and isinstance(too_large, FleetError) and verdict.job_ended


def test_large_states_are_written_and_read_a_few_at_a_time(redis_url):
    async def main():
        async with open_root("redis", redis_url) as root:
            client, children = root.store.link.client, await root.spawn(*"abcdefgh")
            ids = [child.state.id for child in children]
            await client.config_set("proto-max-bulk-len", 20 * MEBIBYTE)
            try:
                async with asyncio.timeout(60):
                    await asyncio.gather(*(child.finish(child.state.name * 5 * MEBIBYTE) for child in children))
            finally:
                await client.config_set("proto-max-bulk-len", 512 * MEBIBYTE)
            return await root.store.page(ids), await root.store.states(ids)

    page, states = asyncio.run(main())
    assert len(page) == 1 and [state.answer[-1] for state in states] == list("abcdefgh")
