"""Redis restarts, drops connections, loses writes, fails over or fills up; messages go astray."""

import contextlib
import os
import shutil
import signal
import subprocess
import time

import pytest

from fleet import Cluster, FleetError
from tests.faults import promises
from tests.faults.plans import call, child, expected, fan, plan, unmarked
from tests.faults.rig import Redis, Rig
from tests.support.ports import free_ports
from tests.support.waiting import wait_until

BUSY = [
    plan(f"r{i}", [child(f"c{i}.{j}", [call("effect", f"e{i}.{j}", gate="g")]) for j in range(5)]) for i in range(8)
]


def start_busy(rig):
    pids = [rig.start_worker("--concurrency", "15") for _ in range(2)]
    job = rig.cluster.map("root", BUSY)
    rig.wait_for("e", 20)
    return pids, job


def assert_finishes_with_no_repeat(rig, pids, job):
    assert [unmarked(item.output) for item in job.results(60)] == list(map(expected, BUSY))
    assert promises.retried(rig.journal()) == [] and not job.progress().usage.presumed_cost
    assert sorted(worker.pid for worker in rig.cluster.workers()) == sorted(pids)
    states = promises.check(job, rig.journal)
    assert {entry.outcome for state in states for entry in state.history if entry.kind == "tool_result"} == {"done"}
    assert_hears_cancellations(rig)


def assert_hears_cancellations(rig):
    job = rig.cluster.submit("root", plan("doomed", gate="never"))
    rig.wait_for("doomed")
    job.cancel()
    rig.wait_for("doomed", event="abort")


def test_an_outage_longer_than_the_lease_counts_against_no_run(rig):
    pids, job = start_busy(rig)
    rig.redis.stop()
    time.sleep(2)  # the outage itself
    rig.redis.start()
    wait_until(lambda: len(rig.cluster.workers()) == 2 and rig.log.count("is back") >= 2)
    rig.open("g")
    assert_finishes_with_no_repeat(rig, pids, job)


def test_connections_that_are_dropped_again_and_again_repeat_nothing(rig):
    pids, job = start_busy(rig)
    rig.open("g")
    for _ in range(5):
        for kind in ("normal", "pubsub"):
            rig.redis.client.client_kill_filter(_type=kind)
        rig.redis.client.function_flush()
        time.sleep(0.05)
    assert_finishes_with_no_repeat(rig, pids, job)


def test_a_job_finishes_after_redis_has_lost_its_latest_writes(rig):
    rig.start_worker()
    prompts = [plan(f"r{i}", [call("read", f"a{i}", gate="a")], [child(f"c{i}", gate="b")]) for i in range(5)]
    job = rig.cluster.map("root", prompts)
    rig.wait_for("a", 5)
    (log,) = rig.redis.folder.glob("*/*.incr.aof")
    synced = log.stat().st_size
    rig.open("a")
    rig.wait_for("c", 5)
    rig.redis.stop()
    os.truncate(log, synced)
    rig.redis.start()
    rig.open("b")
    assert [unmarked(item.output) for item in job.results(60)] == list(map(expected, prompts))
    assert promises.stuck(job, promises.states_of(job)) == [] and len(rig.journal("a")) == 10


@contextlib.contextmanager
def replicated(folder):
    """Gives a rig that reaches Redis through a sentinel, and that sentinel, the master and its replica."""
    login = {"requirepass": "p@ss", "masterauth": "p@ss", "repl_diskless_sync_delay": 0}
    with contextlib.ExitStack() as stack:
        stack.callback((master := Redis(folder, **login)).stop)
        stack.callback((replica := Redis(folder, replicaof=f"127.0.0.1 {master.port}", **login)).stop)
        wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        rules = [f"monitor main 127.0.0.1 {master.port} 1", "auth-pass main p@ss", "down-after-milliseconds main 1500"]
        (folder / "sentinel.conf").write_text("".join(f"sentinel {rule}\n" for rule in rules))
        stack.callback((sentinel := Redis(folder, str(folder / "sentinel.conf"), "--sentinel")).stop)
        wait_until(lambda: [found for found in sentinel.client.sentinel_slaves("main") if found["flags"] == "slave"])
        with Rig(folder, lease=None, url=f"sentinel://:p%40ss@127.0.0.1:{sentinel.port}/2?master=main") as rig:
            yield rig, sentinel, master, replica


@pytest.mark.parametrize("how", ["vanishes", "is replaced while alive"])
def test_nothing_is_repeated_when_sentinels_master(tmp_path, how):
    with replicated(tmp_path) as (rig, sentinel, master, replica):
        pids, job = start_busy(rig)
        wait_until(lambda: sum(worker.runs for worker in rig.cluster.workers()) == len(rig.journal("e")))
        master.client.set("synced", 1), master.client.wait(1, 0)
        if how == "vanishes":
            master.process.send_signal(signal.SIGSTOP)
        else:
            sentinel.client.sentinel_failover("main")
            wait_until(lambda: all(each["db"] != "2" for each in master.client.client_list()), "everyone's move")
            assert master.client.info("replication")["role"] == "master", "they left before it threw writes away"
        rig.open("g")
        assert_finishes_with_no_repeat(rig, pids, job)
        assert replica.client.info("replication")["role"] == "master"


needs_tls = pytest.mark.skipif(
    not (os.environ.get("CI") or all(map(shutil.which, ["openssl", "redis-server"]))),
    reason="needs openssl and redis-server, since the bundled server has no TLS",
)


def certificate(tmp_path):
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *names, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return key, cert


@needs_tls
def test_a_cluster_works_through_a_sentinel_over_tls(tmp_path):
    key, cert = certificate(tmp_path)
    tls = {"tls_cert_file": cert, "tls_key_file": key, "tls_ca_cert_file": cert, "tls_auth_clients": "no"}
    with contextlib.ExitStack() as stack:
        stack.callback(Redis(tmp_path, tls_port=(port := free_ports(1)[0]), **tls).stop)
        (conf := tmp_path / "sentinel.conf").write_text(f"sentinel monitor main 127.0.0.1 {port} 1\n")
        stack.callback(
            Redis(
                tmp_path, str(conf), "--sentinel", tls_port=(port := free_ports(1)[0]), tls_replication="yes", **tls
            ).stop
        )
        url = f"sentinel://127.0.0.1:{port}/1?master=main&ssl=true"
        with Rig(tmp_path, url=f"{url}&ssl_ca_certs={cert}") as rig:
            rig.start_worker()
            assert unmarked(rig.cluster.submit("root", fan("r", 3)).result(60).answer) == expected(fan("r", 3))
        with Cluster(url) as cluster, pytest.raises(FleetError, match="certificate"):
            cluster.jobs()


@pytest.mark.parametrize("denied", ["-@dangerous", "-function", "-fcall"])
def test_a_cluster_works_with_its_login_in_the_query_and_without_some_commands(tmp_path, denied):
    server = Redis(tmp_path, requirepass="admin")
    try:
        server.client.execute_command("ACL", "SETUSER", "me", "on", ">p@ss/+", "~*", "&*", "+@all", denied)
        with Rig(tmp_path, url=f"redis://127.0.0.1:{server.port}?db=3&username=me&password=p%40ss%2F%2B") as rig:
            rig.start_worker()
            assert [unmarked(item.output) for item in rig.cluster.map("root", [plan("r")]).results(60)] == ["r()"]
    finally:
        server.stop()


@needs_tls
def test_a_cluster_works_over_tls_and_checks_the_certificate(tmp_path):
    key, cert = certificate(tmp_path)
    port = free_ports(1)[0]
    server = Redis(tmp_path, tls_port=port, tls_cert_file=cert, tls_key_file=key, tls_auth_clients="no")
    try:
        with Rig(tmp_path, url=f"rediss://127.0.0.1:{port}/1?ssl_ca_certs={cert}") as rig:
            rig.start_worker()
            assert unmarked(rig.cluster.submit("root", fan("r", 3)).result(60).answer) == expected(fan("r", 3))
            assert_hears_cancellations(rig)
        with Cluster(f"rediss://127.0.0.1:{port}/1") as cluster, pytest.raises(FleetError, match="certificate"):
            cluster.jobs()
    finally:
        server.stop()


def test_a_redis_that_would_evict_keys_is_refused(rig):
    rig.redis.client.config_set("maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
    with pytest.raises(FleetError, match="noeviction"):
        rig.cluster.submit("root", plan("r"))


def test_lost_duplicated_and_unreadable_messages_hang_nothing(rig):
    client, prompts = rig.redis.client, [fan(f"r{i}", 2) for i in range(6)]
    job = rig.cluster.map("root", prompts)
    messages = client.rpop("fleet:celery:fleet", 100)
    assert len(messages) == 6
    spoiled = [
        b"\xff not json",
        b"[]",
        b"{}",
        messages[1].replace(b'"body":"', b'"body":"AAA'),
        messages[2].replace(b"fleet.run", b"other.task"),
        messages[3].replace(b"x-msgpack", b"x-unknown"),
        messages[4].replace(job.id.encode(), b"no-such-job"),
    ]
    client.lpush("fleet:celery:fleet", *spoiled, *[messages[5]] * 3)
    pid = rig.start_worker()
    assert [unmarked(item.output) for item in job.results(60)] == list(map(expected, prompts))
    client.lpush("fleet:celery:fleet", *messages)  # long after their runs have finished
    assert rig.cluster.submit("root", plan("after")).result(60).status == "done"
    assert promises.retried(rig.journal()) == [] and rig.workers[pid].is_alive()


def test_a_damaged_state_fails_only_its_own_run(rig):
    first = rig.start_worker("--grace", "0")
    prompts = [plan("r", [child("a"), child("b", gate="g")]), plan("s", gate="g"), plan("t")]
    job = rig.cluster.map("root", prompts)
    damaged = [rig.wait_for(label)[0]["run"] for label in ("b@0", "s@0")]
    rig.stop_worker(first, signal.SIGTERM)
    for id in damaged:
        rig.redis.client.lset(f"fleet:log:{id}", 2, b"\xc1")
    rig.open("g")
    rig.start_worker()
    parent, item, other = job.results(60)
    assert (unmarked(parent.output), other.ok, item.status) == ("r(a() !)", True, "failed")
    assert "damaged" in item.error and "damaged" in parent.state.messages[2].content[1]["content"]
    assert job.wait_end(60).status == "done"


def test_a_client_closes_at_any_moment_of_subscribing(rig):
    rig.start_worker()
    job = rig.cluster.submit("root", plan("quick"))
    job.wait_end(60)
    for _ in range(300):
        with Cluster(rig.url) as brief:
            assert unmarked(brief.job(job.id).result(timeout=0).answer) == "quick()"
