"""`cluster.rerun(run_id)` redoes one subagent, and then only its ancestors' later turns."""

import json

import pytest

from fleet import FleetError, NotFound, Reporter, WouldRepeatTools
from fleet.cli import main
from fleet.core.turns import nested_turns
from fleet.telemetry.spans import spans_of


def test_a_two_turn_leaf_three_levels_down_takes_five_model_calls(world, settle):
    w = world

    def branch(name, tools):
        turn = [branch(f"{name}{i}", tools[1:]) for i in range(2)] if tools[1:] else [w.use("read", f"{name}.look")]
        return w.ask(tools[0], name, turn)

    job = settle(w.cluster.submit("root", branch("n", ["root", "top", "mid", "leaf"])[1]["prompt"]))
    before, leaf = job.progress(), w.find(job, "n101")
    answer = w.answer(job.result())
    w.set("value", "n101:1", text="v2")

    plan = w.cluster.rerun(leaf)

    assert [(run.agent, run.turns_kept, run.turns_dropped) for run in plan.runs] == [
        ("root", 1, 1), ("top", 1, 1), ("mid", 1, 1), ("leaf", 0, 2),
    ]  # fmt: skip
    assert w.answer(job.result(60)) == answer.replace("n101=v1", "n101=v2")
    assert w.steps() == ["n101.look", "n101:0", "n101:1", "n10:1", "n1:1", "n:1"]
    after = job.wait_end(60)
    assert (after.usage.requests - before.usage.requests, after.runs) == (5, before.runs)
    assert [turn["role"] for turn in nested_turns(job.load(leaf))] == ["user", "assistant", "assistant"]


def test_a_later_subagent_that_is_asked_the_same_again_is_reused(world, settle):
    w = world
    job = settle(w.cluster.submit("root", w.plan("r", [w.ask("leaf", "x")], [w.ask("leaf", "y")])))
    for _ in range(2):
        w.cluster.rerun(w.find(job, "x"))
        assert (w.answer(job.result(60)), w.steps()) == ("r=v1(x=v1() y=v1())", ["r:1", "r:2", "x:0"])
        settle(job)
    w.cluster.rerun(w.find(job, "y"))
    assert (job.wait_end(60).runs, w.steps()) == (3, ["r:2", "y:0"])


def test_a_run_that_starts_afresh_gets_new_subagents_and_the_old_ones_stay_readable(world, settle):
    w = world
    job = settle(w.cluster.map("root", [w.plan("r", [w.ask("mid", "m", [w.ask("leaf", "x")])])]))
    old = w.find(job, "x")
    w.set("value", "x:0", text="v2")
    w.cluster.rerun(w.find(job, "m"))
    assert [w.answer(item.state) for item in job.results(60)] == ["r=v1(m=v1(x=v2()))"]
    assert w.answer(w.cluster.load(old)) == "x=v1()"
    with pytest.raises(FleetError, match="earlier attempt"):
        w.cluster.rerun(old)


def test_unmarked_tools_are_listed_wherever_they_could_run_again(world):
    w = world
    first = [w.use("effect", "beside"), w.ask("leaf", "x", [w.use("effect", "own")])]
    later = [w.use("effect", "later"), w.ask("leaf", "y", [w.use("effect", "below")])]
    job = w.ended(w.cluster.submit("root", w.plan("r", [w.use("effect", "before")], first, later)))
    with pytest.raises(WouldRepeatTools) as refusal:
        w.cluster.rerun(w.find(job, "x"))
    assert {call.args["label"].removeprefix(w.prefix) for call in refusal.value.plan.repeats} == {
        "own",
        "later",
        "below",
    }
    assert job.load(job.id).rewinds == 0
    w.cluster.rerun(w.find(job, "x"), repeat_tools=True)
    job.wait_end(60)
    assert w.steps() == ["later", "own", "r:2", "r:3", "x:0", "x:1"]


def test_a_tool_that_finished_the_run_with_a_subagents_answer_finishes_it_with_the_new_one(world):
    job = world.ended(world.cluster.submit("root", world.plan("r", [world.ask("conclude", "x")])))
    world.set("value", "x:0", text="v2")
    world.cluster.rerun(world.find(job, "x"))
    assert (world.answer(job.result(60)), world.steps()) == ("x=v2()", ["x:0"])


def test_asking_again_while_it_is_under_way_changes_nothing(world):
    w = world
    job = w.ended(w.cluster.submit("root", w.plan("r", [w.ask("leaf", "x"), w.ask("leaf", "y")])))
    x, y = w.find(job, "x"), w.find(job, "y")
    w.set("held", "r:1")
    assert w.cluster.rerun(x).runs
    w.wait_for("r:1", 2)
    assert w.cluster.rerun(x).runs == []
    with pytest.raises(FleetError, match="still running"):
        w.cluster.rerun(y)
    with pytest.raises(NotFound):
        w.cluster.rerun("nothing")


def test_each_attempt_has_spans_of_its_own_that_hang_together(world):
    w = world
    job = w.ended(w.cluster.submit("root", w.plan("r", [w.ask("leaf", "x")], [w.ask("inside", "y")])))

    def spans():
        root = job.result(60)
        return [span for state in (root, *map(root.child, root.child_ids)) for span in spans_of(state)]

    first = spans()
    w.cluster.rerun(w.find(job, "x"))
    second = spans()
    ids = [span.id for span in first + second]
    assert len(set(ids)) == len(ids)
    assert {span.parent_id for span in second} <= {span.id for span in second} | {first[0].id}
    assert (second[0].attributes["fleet.attempt"], second[0].link[1]) == (2, first[0].id)
    assert second[0].start >= first[0].end


def test_a_watcher_is_told_of_each_attempt_in_turn(world):
    class Ends(Reporter):
        def on_run_end(self, state, error):
            ends.append(world.answer(state))

    ends = []
    job = world.ended(world.cluster.submit("root", world.plan("r", [world.ask("leaf", "x")])))
    world.set("value", "x:0", text="v2")
    world.cluster.rerun(world.find(job, "x"))
    job.result(60, reporter=Ends())
    assert ends == ["x=v1()", "r=v1(x=v1())", "x=v2()", "r=v1(x=v2())"]
    assert [event.data["reason"] for event in job.events() if event.kind == "run_rewound"] == ["subagent", "rerun"]


def test_a_conversation_keeps_its_later_messages(world):
    job = world.ended(world.cluster.submit("root", world.plan("r", [world.ask("leaf", "x")])))
    job.send("And then?")
    world.ended(job)
    world.cluster.rerun(world.find(job, "x"))
    messages = job.result(60).messages
    assert [message.role for message in messages] == ["user", "assistant", "user", "user", "assistant"]
    assert (messages[2].content[0]["type"], messages[3].text) == ("tool_result", "And then?")


def test_the_commands_say_what_they_will_redo_and_need_leave_for_tools(world, capsys):
    w = world

    def fleet(*words):
        code = main([*words, "--url", w.cluster.url])
        return code, *(text.replace(w.prefix, "") for text in capsys.readouterr())

    w.set("broken", "pay")
    job = w.ended(w.cluster.submit("root", w.plan("r", [w.ask("leaf", "x")], [w.use("effect", "pay")])))
    code, out, _ = fleet("retry", job.id, "--dry-run")
    assert code == 0 and f"redo {job.id} (root) after turn 2" in out and 'effect {"label":"pay"}' in out
    code, _, err = fleet("retry", job.id)
    assert code == 1 and "--repeat-tools" in err and w.steps() == []
    assert fleet("retry", job.id, "--repeat-tools")[:2] == (0, "r=v1(x=v1() v1)\n")
    assert fleet("retry", job.id)[:2] == (0, f"Nothing to redo in job {job.id}.\n")
    assert len(json.loads(fleet("rerun", w.find(job, "x"), "--dry-run", "--json")[1])["runs"]) == 2
    w.set("value", "x:0", text="v2")
    assert fleet("rerun", w.find(job, "x"), "--repeat-tools")[:2] == (0, "r=v1(x=v2() v1)\n")
    assert "rewound for retry" in fleet("show", job.id)[1]


def test_a_long_run_is_retried_from_its_compaction_and_rerun_from_before_it(world, settle):
    w = world
    w.set("broken", "r:19")
    job = settle(w.cluster.submit("reader", w.prefix + "r"))
    assert "compaction" in [entry.kind for entry in job.load(job.id).history]
    job.retry()
    assert (job.result(60).answer, w.steps()) == ("read", ["r:19", "r:20"])
    w.cluster.rerun(settle(job).result().child_ids[0])
    state = job.result(60)
    assert (state.turn, state.rewinds, w.steps()) == (21, 2, sorted(["r.x:0", *(f"r:{n}" for n in range(1, 21))]))


@pytest.mark.parametrize(("name", "redone", "answer"), [("collected", 2, "collected=v2()"), ("left", 1, "started")])
def test_the_parent_of_a_background_run_is_redone_only_if_it_read_the_result(world, settle, name, redone, answer):
    job = settle(world.cluster.submit("starter", world.plan(name)))
    (child,) = job.result().child_ids
    world.set("value", f"{name}:0", text="v2")
    assert len(world.cluster.rerun(child).runs) == redone
    assert (job.wait_end(60).status, world.answer(job.result())) == ("done", answer)
    world.move_out(job)
    assert world.answer(job.load(child)) == f"{name}=v2()"
