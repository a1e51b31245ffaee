"""Reporters, in the process that runs a tree or that waits for it."""

import asyncio
import collections
import contextlib
import io

import pytest

from fleet import Message, Reporter, State, Terminal, ToolCall, agent_factory, parallelize
from fleet.events.follower import Follower
from fleet.testing import FakeModel
from tests.behaviour.stage import actor, call, children, hold, lines, look, play, stamp
from tests.support.waiting import wait_until


class Diary(Reporter):
    def __init__(self):
        self.events, self.depth = [], {}

    def write(self, state, event):
        self.events.append(f"{self.depth[state.id]} {state.name} {event}")

    def on_run_start(self, state):
        self.depth[state.id] = self.depth[state.parent_id] + 1 if state.parent_id else 0
        self.write(state, "starts")

    def on_think_start(self, state):
        self.write(state, "thinks")

    def on_tool_start(self, state, call):
        self.write(state, f"calls {call.name}")

    def on_tool_end(self, state, call, result, outcome):
        self.write(state, f"gets {outcome}")

    def on_run_end(self, state, error):
        self.write(state, f"ends {'badly' if error else 'well'} after {state.usage.requests}")


class Listener(Diary):
    def on_text(self, state, chunk):
        self.write(state, f"says {chunk}")


class Opener(Listener):
    """Opens a gate once it is listening."""

    def __init__(self, gate):
        super().__init__()
        self.gate = gate

    def on_tool_start(self, state, call):
        super().on_tool_start(state, call)
        stamp(self.gate)


class Notebook(Reporter):
    """Writes to a file, since it is called wherever its agent runs."""

    def __init__(self, path):
        self.path = path

    def on_run_start(self, state):
        stamp(self.path, state.name)


reader = actor("reader", look, hold)
mute = actor("mute", reader, reporter=None)
desk = actor("desk", reader, mute, hold, parallelize(reader))

fragile = actor("fragile", look, stamp)

ONE_CHILD = play(call("reader", prompt=play(call("look"))))
EVENTS = [
    "0 desk starts",
    "0 desk thinks",
    "0 desk calls reader",
    "1 reader starts",
    "1 reader thinks",
    "1 reader calls look",
    "1 reader gets done",
    "1 reader thinks",
    "1 reader ends well after 2",
    "0 desk gets done",
    "0 desk thinks",
    "0 desk ends well after 4",
]


def test_a_reporter_gets_the_whole_tree_in_order(place):
    place.run(desk, ONE_CHILD, reporter=(diary := Diary()))
    assert diary.events == EVENTS


def test_every_child_of_a_wide_call_ends_before_that_call_does(place):
    items = [{"prompt": "fail" if i == 7 else f"page {i}"} for i in range(30)]
    place.run(desk, play(call("reader_batch", items=items)), reporter=(diary := Diary()))
    inside = diary.events[3:-3]
    assert (len(inside), inside.count("1 reader starts"), inside.count("1 reader ends badly after 0")) == (90, 30, 1)
    assert diary.events[-3] == "0 desk gets done"


def test_a_silenced_agent_and_those_below_it_report_nothing(place):
    place.run(desk, play(call("mute", prompt=ONE_CHILD)), reporter=(diary := Diary()))
    assert {event.split()[1] for event in diary.events} == {"desk"}
    assert diary.events[-1] == "0 desk ends well after 6"


@agent_factory
def split_desk(path):
    return actor("desk", actor("private", reader, reporter=Notebook(path)))


def test_a_childs_own_reporter_takes_its_subtree(place, tmp_path):
    place.run(
        split_desk(path=str(tmp_path / "notes")), play(call("private", prompt=ONE_CHILD)), reporter=(diary := Diary())
    )
    assert ({event.split()[1] for event in diary.events}, lines(tmp_path / "notes")) == (
        {"desk"},
        ["private", "reader"],
    )


def test_a_reporter_that_raises_costs_the_run_nothing(place, caplog):
    class Clumsy(Reporter):
        def on_tool_start(self, state, call):
            raise RuntimeError("dropped the pen")

    assert place.run(desk, ONE_CHILD, reporter=Clumsy()).answer == "saw the shelf"
    assert "dropped the pen" in caplog.text


def test_the_terminal_indents_a_child_under_its_call(place):
    place.run(desk, play(call("reader", prompt="the news")), reporter=Terminal(screen := io.StringIO()))
    assert screen.getvalue().splitlines() == [
        "[turn 1] thinking",
        "Working on step 1.",
        '  tool reader(prompt="the news")',
        "    reader started",
        "    [reader turn 1] thinking",
        "    reader done: stopped by waiting_for_user (1 turn)",
        "  done 14B",
        "[turn 2] thinking",
        "heard the news",
        "done: stopped by waiting_for_user (2 turns)",
    ]


def test_the_terminal_names_a_run_whose_line_follows_anothers():
    desk.copy(reporter=None).run(state := State(messages=[Message.user(play([call("reader", prompt="a")] * 2))]))
    terminal, (first, second) = Terminal(screen := io.StringIO()), children(state)
    for run in (first, first, second):
        terminal.on_tool_start(run, ToolCall("look", {}, ""))
    assert [line.strip() for line in screen.getvalue().splitlines()][1:] == ["tool look()", "[reader#2] tool look()"]


def test_a_models_text_cannot_control_the_terminal(place):
    trick = "\x1b]0;owned\x07\x9b2J\r\u202e"
    prompt = play([call("reader", prompt=trick), call(trick, **{trick: [trick]})])
    place.run(desk, prompt, reporter=Terminal(screen := io.StringIO()))
    assert "\\x1b]0;owned" in screen.getvalue()
    assert screen.getvalue().replace("\n", "").isprintable()


own_diary = Diary()
journal = actor("desk", reader.copy(reporter=own_diary), reporter=own_diary)


def test_the_roots_own_reporter_is_called_where_the_job_is_awaited(cluster):
    own_diary.events.clear()
    cluster.submit(journal, ONE_CHILD).result(60)
    assert own_diary.events == EVENTS


@pytest.mark.parametrize("prompt", ["fail", play(call("look"), call("stamp", path=""))], ids=["model", "tool"])
def test_a_late_watcher_is_told_of_a_failure_as_a_process_would_be(cluster, prompt):
    with contextlib.suppress(TimeoutError, OSError):
        fragile.copy(reporter=(here := Diary())).run(prompt)
    (job := cluster.submit(fragile, prompt)).wait_end(60)
    job.wait_end(60, reporter=(late := Diary()))
    assert late.events == here.events
    assert "ends badly" in late.events[-1]


def test_a_watcher_can_leave_and_come_back_and_misses_no_text(cluster, tmp_path):
    gate = tmp_path / "gate"
    job = cluster.submit(desk, play(call("hold", until=str(gate)), call("reader", prompt="more")))
    wait_until(lambda: cluster.load(job.id).turn)
    with pytest.raises(TimeoutError):
        job.result(0.1, reporter=(first := Listener()))
    assert first.events == ["0 desk starts", "0 desk thinks", "0 desk says Working on step 1.", "0 desk calls hold"]
    cluster.job(job.id).result(60, reporter=(second := Opener(gate)))
    assert [event for event in second.events if "says" in event] == [
        "0 desk says Working on step 1.",
        "0 desk says Working on step 2.",
        "1 reader says heard more",
        "0 desk says heard more",
    ]
    job.result(60, reporter=(late := Listener()))
    assert late.events == second.events


streaming = actor("streaming", model=FakeModel(lambda request: f"streamed: {request.on_text is not None}"))


@pytest.mark.parametrize("reporter", [None, Listener], ids=["unwatched", "listening"])
def test_in_a_process_replies_are_streamed_only_for_a_reporter_that_listens(reporter):
    assert streaming.copy(reporter=reporter and reporter()).run("go") == f"streamed: {bool(reporter)}"


def test_an_unwatched_job_streams_nothing(cluster):
    assert cluster.submit(streaming, "go").result(60).answer == "streamed: False"


def test_every_item_of_a_batch_is_reported(cluster):
    cluster.map(desk, [ONE_CHILD] * 25, window=4).wait_end(60, reporter=(diary := Diary()))
    assert sorted(diary.events) == sorted(EVENTS * 25)


def test_text_that_is_overtaken_by_its_stored_reply_is_still_heard(cluster, tmp_path, monkeypatch):
    hear, gate = Follower._hear, tmp_path / "gate"
    delayed = collections.deque()

    def hear_late(self, signal):
        delayed.append(signal)
        asyncio.get_running_loop().call_later(0.2, lambda: hear(self, delayed.popleft()))

    monkeypatch.setattr(Follower, "_hear", hear_late)
    cluster.submit(desk, play(call("hold", until=str(gate)))).result(60, reporter=(listener := Opener(gate)))
    assert "0 desk says released" in listener.events


def test_a_reporters_class_in_place_of_an_instance_is_refused(cluster):
    with pytest.raises(TypeError, match=r"such as Terminal\(\)"):
        cluster.submit(desk, "go").result(60, reporter=Terminal)
