"""Working a job with `fleet research` and `fleet export`."""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from fleet import Cluster
from fleet.cli import main
from fleet.research import job_outputs
from fleet.testing.server import Call, Failure, Reply
from tests.research.scripts import careful, cited, thorough
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples" / "research"


def table(desk, count):
    questions = [f"walrus {number:03}" for number in range(count)]
    desk.write("q.csv", "question", *questions)
    return questions


def statuses(rows):
    return [row["status"] for row in rows]


def holding(prompt, gate):
    return lambda request: Reply(careful(request), hold=request.prompt == prompt and request.turn == 0 and gate)


def costly(request):
    """One dear turn for each row, so that some rows finish under a small budget in whatever order they run."""
    return Reply(Call("answer", {"answer": cited(None)}), output_tokens=3000)


def job_in(said):
    return re.search(r"[Jj]ob ([0-9a-f]{8,})", said)[1]


def test_the_example_runs_offline_on_the_embedded_cluster(desk):
    questions, corpus = EXAMPLES / "questions.csv", EXAMPLES / "handbook"
    process = desk.start("research", questions, "--corpus", corpus, "--model", "offline", "--out", "out.csv")
    said = process.communicate()[0]
    assert process.returncode == 0, said
    assert "not a language model" in said
    assert "15 agent runs" in said
    rows = desk.rows()
    assert list(rows[0]) == ["id", "question", "answer", "status", "sources", "cost_usd", "run_id", "reasons"]
    assert [row["id"] for row in rows] == [f"{number:03}" for number in range(1, 11)]
    assert statuses(rows) == ["answered"] * 9 + ["not found"]
    assert rows[0]["sources"].startswith('policies/backups.md, line 5: "Database backups are kept for 35 days')
    assert all(fact in rows[3]["answer"] for fact in ("Dublin", "once a quarter"))


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has only UTF-8 names")
def test_a_table_may_have_a_name_that_is_not_utf_8(desk):
    desk.write(name := os.fsdecode(b"caf\xe9.csv"), "question", "walrus")
    desk.fleet("research", name, "--corpus", "docs", "--out", "out.csv", "--report", "out.html")
    assert statuses(desk.rows()) == ["answered"]


def test_the_example_job_file_fills_typed_fields(desk):
    desk.fleet("research", str(EXAMPLES / "suppliers.toml"), "--model", "offline", "--out", "out.csv")
    assert [(row["contract"], row["since"], row["region"]) for row in desk.rows()] == [
        ("00417", "2019-03-01", "Europe"),
        ("00562", "2021-09-15", "North America"),
        ("00733", "2023-01-09", "Europe"),
    ]


def test_when_two_rows_of_102_fail_only_those_two_are_paid_for_again(desk):
    questions = table(desk, 102)
    bad = [questions[7], questions[60]]
    desk.script = lambda request: Failure(400, "Bad luck") if request.prompt in bad else careful(request)
    rows = desk.research()
    assert [row["question"] for row in rows] == questions == desk.asked()
    assert [row["question"] for row in rows if row["status"] == "failed"] == bad
    assert "line 9 and 1 more" in desk.said
    desk.script = careful
    assert statuses(desk.research()) == ["answered"] * 102
    assert desk.asked() == bad
    assert "Reused 100 rows" in desk.said


def test_a_changed_source_is_read_again_and_fresh_redoes_all(desk):
    desk.write("q.csv", "question", "otter", "walrus")
    desk.research()
    desk.requests()
    desk.write("docs/walrus.md", "The walrus has whiskers.")
    assert desk.research()[1]["answer"] == "The walrus has whiskers."
    assert desk.asked() == ["walrus"]
    desk.research("--fresh")
    assert desk.asked() == ["otter", "walrus"]


def test_a_jobs_own_files_inside_the_corpus_are_not_sources(desk):
    desk.write("q.csv", "question", "zeppelin")
    for _ in range(2):
        assert statuses(desk.research("--report", "r.html", sources=["--corpus", "."])) == ["not found"]
    assert desk.asked() == ["zeppelin"]


def test_what_a_run_over_another_table_wrote_is_no_source(desk):
    desk.write("q.csv", "question", "zeppelin")
    desk.write(".old.csv", "question", "zeppelin")
    desk.fleet("research", ".old.csv", "--corpus", "docs", "--out", "old.csv")
    desk.requests()
    assert statuses(desk.research(sources=["--corpus", "."])) == ["not found"]
    assert desk.asked() == ["zeppelin"]


def test_a_project_folder_that_was_renamed_keeps_its_answers(desk, tmp_path, monkeypatch):
    questions = table(desk, 2)
    first = desk.research()
    monkeypatch.chdir(tmp_path.rename(f"{tmp_path}-renamed"))
    assert desk.research() == first
    assert desk.asked() == questions


def test_a_cluster_without_the_research_agents_is_told_which_app_to_start(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["research", str(EXAMPLES / "suppliers.toml"), "--model", "offline", "--out", "out.csv"]
    with Cluster.local("tests.apps.trees", workers=1) as cluster:
        for words in (command, ["worker", "fleet.research"]):
            assert main([*words, "--url", cluster.url]) == 1
            assert "fleet.research.agents" in capsys.readouterr().err
        assert cluster.jobs() == []


def test_two_commands_that_start_together_on_one_table_pay_once(desk, monkeypatch):
    for name, value in desk.server.env.items():
        monkeypatch.setenv(name, value)
    questions = table(desk, 3)
    both = [desk.start("research", "q.csv", "--corpus", "docs", "--workers", "1", "--out", f"{n}.csv") for n in "ab"]
    said = [process.communicate()[0] for process in both]
    assert [process.returncode for process in both] == [0, 0], said
    assert desk.rows("a.csv") == desk.rows("b.csv")
    assert desk.asked() == questions


def test_a_large_export_is_the_same_from_several_processes(desk, monkeypatch):
    table(desk, 5)
    desk.research("--detach")
    job = desk.cluster.job(job_in(desk.said))
    job.wait_end(60)
    desk.fleet("export", job.id, "--dir", "another-machine", "--out", "one.csv")
    monkeypatch.setattr(job_outputs, "ITEMS_FOR_A_PROCESS", 1)
    monkeypatch.setattr(job_outputs, "_PAGE", 2)
    monkeypatch.setattr(job_outputs, "rendered", None)  # so only other processes can
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    desk.fleet("export", job.id, "--dir", "another-machine", "--out", "several.csv")
    assert desk.rows("several.csv") == desk.rows("one.csv") and statuses(desk.rows("one.csv")) == ["answered"] * 5


def test_pruning_keeps_the_answers_of_a_detached_job_that_was_never_exported(desk):
    questions = table(desk, 3)
    desk.research("--detach")
    job = desk.cluster.job(job_in(desk.said))
    job.wait_end(60)
    assert f"Kept job {job.id}" in desk.fleet("prune", "--dir", "another-machine")
    desk.fleet("prune")
    assert job.id not in [left.spec.id for left in desk.cluster.jobs()]
    desk.fleet("export", job.id)
    assert statuses(desk.rows()) == ["answered"] * 3
    assert desk.rows() == desk.research()
    assert desk.asked() == questions


def test_pruning_saves_the_rows_of_a_job_that_only_another_machine_exported(desk):
    questions = table(desk, 2)
    desk.research("--detach")
    job = desk.cluster.job(job_in(desk.said))
    job.wait_end(60)
    desk.fleet("export", job.id, "--dir", "another-machine", "--out", "there.csv")
    assert not job.progress().uncollected
    desk.fleet("prune", job.id)
    assert desk.research() == desk.rows("there.csv")
    assert desk.asked() == questions


def test_a_sample_forecasts_the_rest_and_the_full_job_reuses_it(desk):
    questions, before = table(desk, 60), desk.server.bill.dollars
    desk.script = costly
    assert statuses(desk.research("--sample", "10")).count("not attempted") == 50
    low, high = map(float, re.search(r"cost  \$(\S+) to \$(\S+),", desk.said).groups())
    pilot = desk.asked()
    desk.research()
    assert len(pilot) == 10
    assert sorted(pilot + desk.asked()) == questions
    assert low <= desk.server.bill.dollars - before <= high


def test_a_detached_job_can_be_exported_at_any_moment_and_is_never_paid_for_twice(desk):
    questions = table(desk, 3)
    desk.script = holding(questions[0], "detach")
    assert desk.research("--detach") is None
    job = desk.cluster.job(job_in(desk.said))
    wait_until(lambda: job.progress().items_finished == 2 and desk.server.held)
    desk.fleet("export", job.id)
    assert statuses(desk.rows()) == ["not attempted", "answered", "answered"]
    desk.research("--fresh", code=1)
    assert "would be paid for twice" in desk.said
    desk.research("--detach")
    assert job_in(desk.said) == job.id
    desk.server.release("detach")
    job.wait_end(60)
    desk.fleet("export", job.id, "--dir", "another-machine", "--out", "there.csv")
    assert desk.research() == desk.rows("there.csv")
    assert statuses(desk.rows()) == ["answered"] * 3
    assert desk.asked() == questions
    for folder in (".fleet", "another-machine"):
        assert "is the input file" in desk.fleet("export", job.id, "--dir", folder, "--out", "q.csv", code=1)


def test_answers_are_exported_to_parquet_on_any_machine(desk, tmp_path):
    table(desk, 2)
    answers = [row["answer"] for row in desk.research()]
    job = job_in(desk.said)
    for folder in ("another-machine", ".fleet"):
        desk.fleet("export", job, "--dir", folder, "--out", str(out := tmp_path / f"{folder}.parquet"))
        assert pyarrow.parquet.read_table(out)["answer"].to_pylist() == answers


def test_rows_that_were_archived_while_their_job_ran_are_still_exported(desk):
    desk.script = holding(table(desk, 3)[0], "archive")
    desk.research("--detach")
    job = desk.cluster.job(job_in(desk.said))
    wait_until(lambda: job.progress().items_finished == 2 and desk.server.held)
    desk.fleet("prune", job.id, "--archive", "archive")
    assert desk.cluster.nodes([f"{job.id}.1"]) == []
    desk.fleet("export", job.id)
    assert statuses(desk.rows()) == ["not attempted", "answered", "answered"]


def test_at_its_budget_a_job_writes_what_it_has_and_goes_on_only_with_more(desk):
    questions, before = table(desk, 40), desk.server.bill.dollars
    desk.script = costly
    rows = desk.research("--budget", "0.02", code=3)
    assert set(statuses(rows)) == {"not found", "not attempted"}
    assert "--budget 0.04" in desk.said
    desk.research("--budget", "0.02", code=3)
    assert desk.server.bill.dollars - before <= 0.02
    assert statuses(desk.research("--budget", "2")) == ["not found"] * 40
    assert sorted(set(desk.asked())) == questions


def test_a_job_that_pauses_before_any_row_finishes_leaves_the_earlier_output(desk):
    table(desk, 1)
    assert desk.research() == desk.research("--fresh", "--budget", "0.000001", code=3)


def test_resume_finishes_a_paused_job_and_writes_its_file(desk):
    table(desk, 20)
    desk.script = lambda request: Reply(careful(request), output_tokens=1000)
    desk.research("--budget", "0.01", code=3)
    desk.fleet("resume", job_in(desk.said), "--budget", "2")
    assert statuses(desk.rows()) == ["answered"] * 20


def test_a_paused_job_that_is_taken_up_with_detach_outlives_the_command(desk, monkeypatch):
    for name, value in desk.server.env.items():
        monkeypatch.setenv(name, value)
    [question] = table(desk, 1)
    desk.script = holding(question, "overnight")
    command = ["research", "q.csv", "--corpus", "docs", "--out", "out.csv", "--workers", "1"]
    assert main([*command, "--budget", "0.000001"]) == 3
    assert main([*command, "--budget", "1", "--detach"]) == 0
    wait_until(lambda: desk.server.held)
    desk.server.release("overnight")
    wait_until(lambda: main(["export"]) == 0 and statuses(desk.rows()) == ["answered"])
    wait_until(lambda: not Path(".fleet/redis.pid").exists(), "the embedded cluster stopping")


def test_a_table_that_was_edited_while_its_job_was_paused_keeps_the_finished_rows(desk):
    questions = table(desk, 20)
    desk.script = costly
    done = {row["question"] for row in desk.research("--budget", "0.015", code=3) if row["status"] == "not found"}
    paused = desk.cluster.job(job_in(desk.said))
    dropped = max(set(questions) - done)
    desk.write("q.csv", "question", *(question for question in questions if question != dropped))
    desk.requests()
    assert statuses(desk.research()) == ["not found"] * 19
    assert done and desk.asked() == sorted(set(questions) - done - {dropped})
    assert paused.status() == "cancelled"


def test_ctrl_c_keeps_everything_and_the_same_command_goes_on(desk):
    questions = table(desk, 3)
    desk.script = holding(questions[0], "interrupt")
    process = desk.start("research", "q.csv", "--corpus", "docs", "--out", "out.csv", "--url", desk.cluster.url)
    wait_until(lambda: desk.server.held and desk.cluster.jobs()[-1].items_finished == 2)
    desk.research(code=1)
    assert "Another `fleet research`" in desk.said
    process.send_signal(signal.SIGINT)
    wait_until(lambda: desk.cluster.jobs()[-1].status == "paused")
    desk.server.release("interrupt")
    said = process.communicate()[0]
    assert process.returncode == 130, said
    assert statuses(desk.rows()) == ["not attempted", "answered", "answered"]
    assert statuses(desk.research("--report", "r.html")) == ["answered"] * 3
    assert len(desk.requests()) == 6
    assert Path("r.html").read_text().count('"reused":true') == 2


def test_rows_of_a_cancelled_job_are_not_attempted_and_are_asked_next_time(desk):
    questions = table(desk, 2)
    desk.script = holding(questions[0], "cancel")
    desk.research("--detach")
    job = desk.cluster.job(job_in(desk.said))
    wait_until(lambda: job.progress().items_finished == 1 and desk.server.held)
    job.cancel()
    job.wait_end(60)
    desk.fleet("export")
    assert statuses(desk.rows()) == ["not attempted", "answered"]
    desk.script = careful
    desk.requests()
    assert statuses(desk.research()) == ["answered"] * 2
    assert desk.asked() == questions[:1]


def test_economy_sends_the_turns_as_batches(desk):
    table(desk, 2)
    assert statuses(desk.research("--economy", "--no-verify")) == ["answered"] * 2
    assert [bool(request.batch_id) for request in desk.requests()] == [True] * 4


def test_under_economy_the_checker_waits_for_a_batch_too(desk):
    desk.script = thorough
    desk.fleet("research", "docs", "--ask", "What?", "--exclude", "otter.md", "--economy", "--detach")
    job = desk.cluster.job(job_in(desk.said))
    wait_until(lambda: (now := job.progress()).runs == 2 and now.runs_in_batches == 1)
    assert [bool(request.batch_id) for request in desk.requests()] == [True]


def test_ones_own_agent_runs_over_the_table_and_its_output_model_gives_the_columns(desk):
    desk.write("q.csv", "film", "Jaws")
    desk.script = lambda request: '{"stars": 4, "why": "Teeth"}' if request.schema else f"Heard: {request.prompt}"
    [row] = desk.research("--ask", "Rate {film}", sources=["--agent", "tests.research.app:rater"])
    assert list(row.items())[:4] == [("film", "Jaws"), ("stars", "4"), ("why", "Teeth"), ("status", "answered")]
    [row] = desk.research("--ask", "Rate {film}", sources=["--agent", "tests.research.app:echo"])
    assert row["answer"] == "Heard: Rate Jaws"


def test_any_job_can_be_exported(desk):
    desk.script = lambda request: request.prompt.upper()
    job = desk.cluster.map("echo", ["a", "b"])
    job.wait_end(60)
    desk.fleet("export", job.id, "--out", "out.jsonl", "--report", "out.html")
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [(line["input"], line["answer"]) for line in lines] == [("a", "A"), ("b", "B")]
    assert f"{job.id}.1" in Path("out.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("q.csv --corpus docs", "--model offline"),
        ("q.csv", "nowhere to look"),
        ("gone.csv --web", "gone.csv does not exist"),
        ("q.csv --web --ask {firm}", "Its columns are: 'id', 'question'"),
        ("q.csv --web --model offline", "Use a Claude model"),
        ("q.csv --web --model gpt", "Unknown model 'gpt'"),
        ("q.csv --web --model claude-hiku", "Unknown model 'claude-hiku'"),
        ("q.csv --web --field a:colour", "unknown type 'colour'"),
        ("q.csv --corpus scans --model offline", "a.pdf: it is a damaged PDF"),
        ("late.csv --corpus docs --model offline", "line 3 has 3 cells"),
        ("bare.csv --corpus docs --model offline", "has no row"),
        ("q.csv --corpus docs --model offline --out q.csv/a.csv", "not a writable folder"),
        ("q.csv --agent nobody", "not APP:NAME"),
        ("q.csv --agent tests.research.app:nobody", "It has: echo, rater, research"),
        ("q.csv --agent tests.research.app:rater --field plot", "which has: stars, why"),
    ],
)
def test_a_mistake_gets_one_message_before_anything_is_started(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLES / "handbook", "docs")
    Path("scans").mkdir()
    files = {"q.csv": "1,Why?\n", "late.csv": "1,Why?\n2,So, why?\n", "bare.csv": "", "scans/a.pdf": ""}
    for name, rows in files.items():
        Path(name).write_text(f"id,question\n{rows}")
    assert main(["research", *words.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().glob(".fleet/redis*"))
