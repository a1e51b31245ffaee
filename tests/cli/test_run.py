import importlib.metadata
import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from fleet import Cluster
from fleet.cluster.embedded.server import is_locked
from fleet.testing.server import ScriptedServer
from tests.cli.commands import APP, finish, read_until
from tests.support.waiting import wait_until


def test_run_starts_a_cluster_prints_only_the_answer_and_leaves_nothing_running(alone):
    done = alone("run", f"{APP}:tree", "top:2,2")

    assert done.stdout == "top.0.0 top.0.1 top.1.0 top.1.1\n"
    first, *_, last = done.stderr.splitlines()  # on a slow machine, with lines of progress between
    assert re.match(r"Job \w+ may spend up to \$5\.00 \(the default", first)
    assert re.match(r"Done: 7 runs, \$0\.00\d+, ", last)
    assert not is_locked(alone.folder / ".fleet/redis/server.lock")
    assert alone("status").stdout.endswith(done.stdout)


def test_a_detached_job_goes_on_after_the_command_and_then_the_cluster_stops(alone):
    job_id = alone("run", f"{APP}:tree", "held:2", "--detach", "--workers", 1).stdout.strip()
    assert alone.json("status", job_id)["ended"] is None
    alone.open("held")
    wait_until(lambda: not is_locked(alone.folder / ".fleet/redis/server.lock"), "the cluster's end")
    assert alone.json("status", job_id)["answer"] == "held.0 held.1"


def test_the_prompt_can_come_from_stdin_and_the_same_id_gives_the_same_job(fleet):
    first, again = (json.loads(fleet("run", "tree", "-", "--id", "once", "--json", stdin="é:1").stdout) for _ in "12")
    assert (first["id"], first["status"], first["answer"], first["runs"]) == ("once", "done", "é.0", 2)
    assert again == first


def test_verbose_shows_each_step_and_the_trace_is_linked(fleet):
    fleet.env["FLEET_JAEGER_URL"] = "http://jaeger.test"
    done = fleet("run", "tree", "top:1", "--verbose", "--json")
    assert f"Trace: http://jaeger.test/trace/{json.loads(done.stdout)['trace_id']}" in done.stderr
    assert '  tool node(prompt="top.0:")' in done.stderr


def test_an_agents_own_budget_is_the_cap_that_is_shown(fleet):
    assert "may spend up to $0.75.\n" in fleet("run", f"{APP}:frugal", "top").stderr


def test_a_model_that_the_cap_cannot_cover_is_named(fleet):
    assert "No cap covers fake/fake, which has no price." in fleet("run", f"{APP}:unpriced", "Go").stderr


def test_a_hosted_model_without_a_price_is_said_to_count_against_the_cap(alone):
    (alone.folder / "new.py").write_text("from fleet import Agent\nlead = Agent('anthropic/unlisted')")
    said = alone("run", "new:lead", "Go", "--workers", 0, "--detach").stderr
    assert "anthropic/unlisted has no price, so a million of its tokens count as $1.00 against the cap." in said


def test_without_a_key_the_job_pauses_and_names_the_variable(alone):
    (alone.folder / "real.py").write_text("from fleet import Agent\nlead = Agent('claude-haiku-5-5')")
    with ScriptedServer(lambda request: "Hello") as server:
        alone.env["ANTHROPIC_BASE_URL"] = server.url
        assert "Set ANTHROPIC_API_KEY" in alone("run", "real:lead", "Go", "--workers", 1, code=3).stderr
    assert not server.requests


def test_an_economy_job_says_what_it_waits_for_and_goes_live_at_its_deadline(alone):
    (alone.folder / "real.py").write_text("from fleet import Agent\nlead = Agent('claude-haiku-5-5')")
    with ScriptedServer(lambda request: "Hello", batch_seconds=3600) as server:
        alone.env |= server.env
        patient = alone.start("run", "real:lead", "Go", "--economy", "--id", "patient", "--workers", 1)
        read_until(patient.stderr, "may spend")
        wait_until(lambda: "1 waiting for a batch" in alone("status", "patient").stdout)
        assert alone("run", "real:lead", "Go", "--economy-deadline", 1, "--workers", 0).stdout == "Hello\n"
        alone("cancel", "patient")
        finish(patient, 1)


def test_a_job_at_its_cap_says_so_and_the_command_it_suggests_finishes_it(fleet):
    paused = fleet("run", "spender", "Go", "--budget", "$1", "--id", "capped", code=3)
    assert "$1.00 budget" in paused.stderr and not paused.stdout
    command = paused.stderr.splitlines()[-1].strip()
    assert command == "fleet resume capped --budget 2" and command in fleet("status", "capped").stdout
    assert "has used $0.80" in fleet("resume", "capped", "--budget", "0.5", code=1).stderr
    assert fleet(*command.split()[1:]).stdout == "All bought\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "missing.py:lead", "Go"], "There is no file missing.py. Give the module"),
        (["run", "missing:lead", "Go"], "Cannot import missing: .* Give a module name or a file"),
        (["run", f"{APP}:nobody", "Go"], "no agent named 'nobody'. It has: frugal, "),
        (["run", f"{APP}:greeter", "Go"], "cannot be built without arguments"),
        (["run", "typo.py:lead", "Go"], "line 2: ValueError: Unknown model 'clod-5'. Use a Claude"),
        (["run", "script.py:lead", "Go"], "line 1 exits. Put that code under `if __name__"),
        (["run", "lead", "Go"], "as APP:AGENT"),
        (["run", f"{APP}:tree", " "], "The prompt is empty"),
        (["run", f"{APP}:tree", "Go", "--id", "a b"], "An id is 1 to 100 letters"),
        (
            ["run", "tree", "Go", "--url", "unix:///{folder}/gone.sock"],
            "Cannot reach Redis at .* Check that it is running",
        ),
        (["jobs", "--url", "my-cluster"], "not a Redis URL. Use redis://"),
        (["status"], r"There is no cluster in \.fleet\. .* give --dir or --url"),
    ],
)
def test_bad_input_gets_one_line_with_the_fix_and_starts_nothing(alone, words, message):
    (alone.folder / "typo.py").write_text("from fleet import Agent\nlead = Agent('clod-5')")
    (alone.folder / "script.py").write_text("raise SystemExit")
    refused = alone(*(word.replace("/{folder}", str(alone.folder)) for word in words), code=1)
    assert re.fullmatch(f"fleet: .*{message}.*\n", refused.stderr) and not refused.stdout
    assert not (alone.folder / ".fleet").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "nobody", "Go"], "no agent named 'nobody'"),
        (["run", "hoarder", "Go"], "The result of the tool unstorable cannot be stored: .* Return text"),
        (["run", f"{APP}:unpriced", "Go", "--budget", "1"], "price"),
        (["tree", "nothing"], "There is no job or run 'nothing'"),
        (["resume", "nothing"], "There is no job 'nothing'"),
    ],
)
def test_what_only_the_cluster_can_tell_ends_in_one_line_too(fleet, words, message):
    assert re.search(f"^fleet: .*{message}.*\n\\Z", fleet(*words, code=1).stderr, re.M)


@pytest.mark.parametrize(
    "option", [["--budget", "nan"], ["--budget", "0"], ["--workers", "-1"], ["--concurrency", "0"]]
)
def test_a_number_out_of_range_is_refused(alone, option):
    assert f"{option[0]}: '{option[1]}' is not a" in alone("run", f"{APP}:tree", "Go", *option, code=2).stderr


def test_the_version_and_the_help_are_printed_and_a_mistyped_command_is_guessed(alone):
    assert alone("--version").stdout == f"fleet {importlib.metadata.version('fleet-agents')}\n"
    assert alone("help").stdout == alone("--help").stdout == alone(code=2).stderr
    assert alone("help", "tree").stdout.startswith("usage: fleet tree")
    guess = "Did you mean `fleet stats` or `fleet status`?"
    assert alone("stauts", code=2).stderr == f"fleet: 'stauts' is not a command. {guess}\n"


def test_with_no_live_worker_it_says_how_to_start_one_and_the_job_is_kept(alone):
    impatient = "import fleet\nfleet.Cluster.__init__.__kwdefaults__['worker_wait'] = 0\n"
    (alone.folder / "impatient.py").write_text(impatient + Path(APP).read_text())
    with Cluster.local(directory=alone.folder / "elsewhere") as empty:
        refused = alone("run", "impatient:tree", "top", "--id", "kept", "--url", empty.url, code=1)
    assert re.search("fleet: No live worker .* Start one with `fleet worker", refused.stderr)
    assert "Name the app that has its agents with --app" in alone("resume", "--dir", "elsewhere", code=1).stderr
    assert alone("resume", "--dir", "elsewhere", "--app", APP, "--workers", 1).stdout == "top\n"


def test_up_serves_other_commands_and_flower_until_it_is_stopped(alone):
    up = alone.start("up", APP, "--workers", 1, "--flower-http", 0)
    said = read_until(up.stdout, "http://127.0.0.1:")
    url, flower = re.search(r"FLEET_URL=(\S+)", said)[1], said.split()[-1]

    assert alone("run", "tree", "top:1", "--url", url).stdout == "top.0\n"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(flower) as page:
        assert b"Flower" in page.read()
    up.terminate()
    finish(up)
    assert not is_locked(alone.folder / ".fleet/redis/server.lock")


@pytest.mark.parametrize(("words", "unwanted"), [(["--help"], ["redis", "asyncio"]), (["status"], [])])
def test_quick_commands_load_nothing_heavy(fleet, cluster, words, unwanted):
    job = cluster.submit("payer", "someone")
    command = [sys.executable, "-X", "importtime", "-m", "fleet", *words]
    loaded = subprocess.run(command, env=fleet.env, capture_output=True, text=True, check=True).stderr.split()
    job.cancel()
    assert "fleet.cli" in loaded
    assert not {"celery", "kombu", "anthropic", "openai", "pydantic", "rich", "genai_prices", *unwanted} & set(loaded)
