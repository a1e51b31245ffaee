"""What one job, one process or one slow link does must not reach another."""

import asyncio
import io
import multiprocessing
from pathlib import Path

import pytest
import redis

from fleet import Cluster, FileStore, Limits
from fleet.cli import main
from fleet.core import codec
from fleet.event_loop import wait_for
from fleet.stores.base import Reserve, Transition
from tests.contract.holders import hold, open_root
from tests.contract.test_handing_back import beat, db, worker  # noqa: F401


@pytest.fixture
def cluster(redis_url, db):  # noqa: F811
    with Cluster(redis_url) as cluster:
        yield cluster


def finished(cluster, id, **options):
    async def finish():
        await (await hold(cluster.store, id)).finish(f"for {id}")

    job = cluster.submit("root", "go", id=id, **options)
    wait_for(finish())
    return job


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_and_its_parent_each_get_their_own_answers(cluster):
    alice, _ = finished(cluster, "alice"), finished(cluster, "bob")
    processes = multiprocessing.get_context("fork")
    answers = processes.Queue()

    def ask():
        answers.put([cluster.load("alice").answer, alice.result(30).answer])
        cluster.close()

    (child := processes.Process(target=ask)).start()
    assert answers.get(timeout=60) == ["for alice"] * 2
    child.join()
    assert [cluster.load("bob").answer for _ in range(3)] == ["for bob"] * 3


class Frame(list):
    columns = ("question",)


@pytest.mark.parametrize(
    "prompts", [Frame(["question"]), {"id": "Why?"}, Path("q.txt"), io.BytesIO(b"Why?"), "Why?", 7]
)
def test_map_refuses_what_is_no_sequence_of_prompts(cluster, prompts):
    with pytest.raises(TypeError):
        cluster.map("root", prompts)
    assert cluster.jobs() == []


@pytest.mark.parametrize("options", [{"meta": [1]}, {"meta": "T-1"}, {"priority": "high"}, {"detach": "no"}])
def test_an_option_of_the_wrong_type_stores_nothing(cluster, options):
    with pytest.raises(TypeError, match=next(iter(options))):
        cluster.submit("root", "go", **options)
    assert cluster.jobs() == []


def test_an_empty_list_prunes_nothing_and_an_archive_keeps_meta(cluster, tmp_path):
    finished(cluster, "a", meta={"ticket": "T-1"}), finished(cluster, "b", meta=None, window=None)
    assert cluster.prune([]).jobs == cluster.prune(id for id in ()).jobs == []
    assert cluster.prune(archive=tmp_path).jobs == ["a", "b"]
    assert [FileStore(tmp_path).meta(id) for id in "ab"] == [{"ticket": "T-1"}, {}]


def test_one_bad_stored_job_breaks_no_command(cluster, db, capsys):  # noqa: F811
    for id in ("good", "no-meta", "newer", "garbage", "wrong-type"):
        finished(cluster, id, meta={"k": id})
    version, spec = codec.unpack(db.get("fleet:job:no-meta:spec"))
    db.set("fleet:job:no-meta:spec", codec.pack([version, spec | {"meta": None}]))
    db.set("fleet:job:newer:spec", codec.pack([99, {}]))
    db.set("fleet:job:garbage", b"\xc1")
    db.delete("fleet:job:wrong-type"), db.rpush("fleet:job:wrong-type", "x")
    assert [(job.spec.id, job.spec.meta) for job in cluster.jobs()] == [("good", {"k": "good"}), ("no-meta", {})]
    for words in (["jobs", "--json"], ["status"], ["tree"], ["prune"]):
        assert main([*words, "--url", cluster.url]) == 0
    assert '"meta": {"k": "good"}' in capsys.readouterr().out and cluster.jobs() == []


def test_a_queue_that_redis_refuses_holds_up_only_its_own_job_and_only_for_as_long(redis_url, cluster, db):  # noqa: F811
    async def main():
        other = await cluster.asubmit("root", "go")
        async with open_root("redis", redis_url) as bad, worker(redis_url, "w") as sweeper:
            good = await hold(bad.store, other.id)
            child = bad.child("a")
            child.state.record.resident, child.state.record.queue = False, "taken"
            db.set("fleet:celery:taken", "x")
            await asyncio.gather(bad.commit(children=[child]), good.finish())
            statuses = {job.spec.id: job for job in await cluster.ajobs()}
            assert statuses[good.state.id].status == "done" and "WRONGTYPE" in statuses[bad.state.id].message
            db.delete("fleet:celery:taken")
            await beat(sweeper)
            assert await hold(sweeper, child.state.id)

    asyncio.run(main())


def test_a_damaged_run_keeps_no_other_from_being_recovered(redis_url, db):  # noqa: F811
    async def main():
        async with open_root("redis", redis_url) as root, worker(redis_url, "w") as sweeper:
            ids = [each.state.id for each in await root.spawn(*"abc")]
            db.set(f"fleet:run:{ids[1]}", b"\xc1")
            db.zadd("fleet:workers", {"worker": 1})
            db.delete("fleet:pulse")
            await beat(sweeper)
            assert [each.status for each in await sweeper.summaries(ids[::2])] == ["queued"] * 2

    asyncio.run(main())


def test_items_that_wait_for_a_person_leave_room_for_the_rest_of_a_batch(cluster):
    from fleet.cluster.intake import admit_items

    job = cluster.map("root", map(str, range(40)), limits=Limits(budget=1))

    async def park_all():
        index = 0
        while holder := await hold(cluster.store, f"{job.id}.{index}"):
            await holder.commit(reserve=Reserve(10**8, 1))
            await holder.commit(settle=True, then=Transition.PARK)
            await admit_items(cluster.store, job.id)
            index += 1
        return index

    assert job.progress().items_started < 40 and wait_for(park_all()) == 40


def test_a_paused_job_counts_its_calls_in_flight(redis_url, cluster):
    async def main():
        async with open_root("redis", redis_url) as root:
            job = await cluster.ajob(root.state.id)
            await root.commit(reserve=Reserve(0, 0))
            await job.apause()
            assert (await job.aprogress()).calls_in_flight == 1
            await root.commit(settle=True)
            assert (await job.aprogress()).calls_in_flight == 0

    asyncio.run(main())


def test_a_reply_that_takes_longer_than_the_socket_timeout_arrives(redis_url, cluster):
    async def relay(reader, writer):
        try:
            while data := await reader.read(2**14):
                writer.write(data)
                await asyncio.sleep(len(data) / 2**20)  # a mebibyte a second
        except OSError:
            pass
        writer.close()

    async def serve(reader, writer):
        server = redis.Redis.from_url(redis_url).get_connection_kwargs()
        far_reader, far_writer = await asyncio.open_connection(server["host"], server["port"])
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    async def main():
        proxy = await asyncio.start_server(serve, "127.0.0.1", 0)
        async with proxy, Cluster(f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}?socket_timeout=0.25") as far:
            await far.ajobs()
            return await far.aload(job.id)

    job = cluster.submit("root", "x" * 400_000)
    assert len(asyncio.run(main()).messages[0].text) == 400_000
