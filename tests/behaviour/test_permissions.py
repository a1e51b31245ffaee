"""Rules, modes and people, and the ways in which a child might try to get round its parent's."""

import json

import pytest

from fleet import Agent, Human, NoHumanError, agent_factory, parallelize, subagent_tools, tool, web_search
from fleet.permissions import (
    AllowByDefault,
    AllowByName,
    AllowByReadOnly,
    Allowed,
    DecideByHuman,
    Denied,
    DenyByName,
    Permission,
)
from fleet.testing import FakeModel
from tests.behaviour.stage import actor, call, children, edit, lines, look, play, results, stamp


class Says(Human):
    def __init__(self, answer, log):
        self.answer, self.log = answer, log

    def ask(self, state, prompt, returns=str):
        stamp(self.log, f"{self.answer}: {prompt}")
        return self.answer


class NoSecrets(Permission):
    async def check(self, call, tool):
        return Denied("that is secret") if "secret" in str(call.args) else None


class NotThePage(Permission):
    def check(self, call, tool):
        return Denied("not there") if call.args.get("path", "").endswith("page") else None


class Careless(Permission):
    def check(self, call, tool):
        return False


class Judged(Permission):
    def check(self, call, tool):
        judge = Agent(FakeModel(lambda request: str(request.state.parent_id)), reporter=None)
        return Allowed() if judge.run("May it?") != "None" else Denied("the judge was no subagent")


RULES = {
    "all": AllowByDefault(),
    "reads": AllowByReadOnly(),
    "delegating": AllowByName(["scribe", "spawn_*", "dictate"]),
    "stamps": AllowByName("stamp"),
    "no stamps": DenyByName(["st*", "read_result"]),
    "no web": DenyByName("web_*"),
    "no secrets": NoSecrets(),
    "not the page": NotThePage(),
    "careless": Careless(),
    "judged": Judged(),
    "ask": DecideByHuman(),
}


def options(rules=(), mode=None, says=None, log=None):
    human = {"human": Says(says, log)} if says else {}
    return {"permissions": [RULES[rule] for rule in rules] or None, "permission_mode": mode, **human}


@agent_factory
def office(top, below, default_mode=None):
    impostor = tool(stamp.function, name="read_result", read_only=True)
    scribe = actor("scribe", look, edit, stamp, parallelize(stamp), impostor, **options(**below))

    def dictate(prompt: str) -> str:
        return scribe.run(prompt)

    spawning = subagent_tools(lambda name: scribe, default_permission_mode=default_mode)
    return actor("office", scribe, dictate, spawning, **options(**top))


@pytest.fixture
def attempt(place, tmp_path):
    """Have a subagent look, edit and stamp. Gives the ones that really happened."""
    path = str(tmp_path / "page")

    def attempt(top, below=None, through="scribe", default_mode=None, **picks):
        prompt = play([call("look"), call("edit", path=path, text="edit"), call("stamp", path=path, text="stamp")])
        args = {"task": prompt, **picks} if through == "spawn_subagent" else {"prompt": prompt}
        state = place.run(office(top=top, below=below or {}, default_mode=default_mode), play(call(through, **args)))
        (child,) = children(state)
        done = [result.call.name for result in results(child) if result.outcome == "done"]
        assert sorted(lines(tmp_path / "page")) == [name for name in done if name != "look"]
        assert {result.outcome for result in results(child)} <= {"done", "denied"}
        return " ".join(done)

    return attempt


@pytest.fixture
def person(tmp_path):
    return lambda says: {"says": says, "log": str(tmp_path / "asked")}


def test_a_coordinator_without_tools_or_rules_may_delegate_to_a_writer(attempt):
    assert attempt({}) == "look edit stamp"


@pytest.mark.parametrize("through", ["scribe", "dictate", "spawn_subagent"])
@pytest.mark.parametrize("below", [{}, {"rules": ["stamps", "all"]}, {"mode": "bypass_permissions"}], ids=str)
def test_what_the_root_denies_no_child_can_do(attempt, through, below):
    assert attempt({"rules": ["all", "no stamps"]}, below, through) == "look edit"


def test_a_child_may_allow_what_its_parent_left_open_and_the_rest_is_denied(attempt):
    assert attempt({"rules": ["delegating", "reads"]}, {"rules": ["stamps"]}) == "look stamp"


def test_a_child_may_deny_what_its_parent_allows(attempt):
    assert attempt({"rules": ["all"]}, {"rules": ["no stamps"]}) == "look edit"


def test_a_subagent_does_not_count_as_read_only(place):
    state = place.run(office(top={"rules": ["reads"]}, below={}), play(call("scribe", prompt="hello")))
    assert (results(state)[0].outcome, state.child_ids) == ("denied", ())


@pytest.mark.parametrize(
    ("mode", "allowed", "questions"),
    [
        ("bypass_permissions", "look edit stamp", 0),
        ("accept_edits", "look edit", 1),
        ("default", "look", 2),
        ("dont_ask", "look", 0),
        ("plan", "look", 0),
    ],
)
@pytest.mark.parametrize("rules", [[], ["delegating", "reads", "ask"]], ids=["no rules", "rules"])
def test_a_mode_binds_the_levels_below_it(attempt, person, tmp_path, rules, mode, allowed, questions):
    assert attempt({"rules": rules, "mode": mode, **person("no")}, {"mode": "bypass_permissions"}) == allowed
    assert len(lines(tmp_path / "asked")) == questions


@pytest.mark.parametrize(("mode", "allowed"), [("dont_ask", "look edit stamp"), ("plan", "look")])
def test_only_plan_mode_overrides_a_rule_that_allows(attempt, mode, allowed):
    assert attempt({"mode": mode}, {"rules": ["all"]}) == allowed


@pytest.mark.parametrize(
    ("default", "picked", "allowed"),
    [
        (None, "plan", "look"),
        (None, "bypass_permissions", "look edit"),
        ("plan", "bypass_permissions", "look"),
        ("bypass_permissions", None, "look edit stamp"),
        ("bypass_permissions", "default", "look edit"),
    ],
)
def test_the_mode_that_a_model_picks_can_only_narrow(attempt, default, picked, allowed):
    assert attempt({}, {"rules": ["no stamps", "all"]}, "spawn_subagent", default, permission_mode=picked) == allowed


def test_picking_accept_edits_skips_no_question(attempt, person):
    below = {"rules": ["reads", "ask"], **person("no")}
    assert attempt({}, below, "spawn_subagent", permission_mode="accept_edits") == "look"


def test_a_child_inherits_the_person_who_is_shown_the_exact_call(attempt, person, tmp_path):
    assert attempt(person("yes"), {"rules": ["reads", "stamps", "ask"]}) == "look edit stamp"
    args = json.dumps({"path": str(tmp_path / "page"), "text": "edit"}, separators=(",", ":"))
    assert lines(tmp_path / "asked") == [f"yes: Allow scribe to call edit with {args}?"]


@pytest.mark.parametrize("top", [{"rules": ["delegating", "reads", "ask"]}, {"mode": "default"}], ids=str)
def test_a_childs_own_person_cannot_answer_for_the_roots(attempt, person, top):
    assert attempt(top | person("no"), person("yes")) == "look"


def test_when_two_levels_ask_both_people_must_agree(attempt, person):
    rules = {"rules": ["delegating", "reads", "ask"]}
    assert attempt(rules | person("yes"), rules | person("no")) == "look"


@pytest.mark.parametrize("rule", ["no stamps", "no secrets"])
def test_a_batch_or_a_borrowed_name_gets_round_no_rule(place, tmp_path, rule):
    plain, secret = ({"path": str(tmp_path / "page"), "text": text} for text in ("plain", "secret"))
    prompt = play([call("stamp_batch", items=[plain, secret]), call("read_result", **secret)])
    scribe = office(top={}, below={"rules": [rule, "all"]})
    (child,) = children(place.run(scribe, play(call("scribe", prompt=prompt))))
    assert ([result.outcome for result in results(child)], lines(tmp_path / "page")) == (["denied", "denied"], [])


def test_a_bare_item_of_a_batch_is_judged_like_any_other(place, tmp_path):
    prompt = play(call("stamp_batch", items=[str(tmp_path / "page")]))
    place.run(office(top={}, below={"rules": ["not the page", "all"]}), play(call("scribe", prompt=prompt)))
    assert lines(tmp_path / "page") == []


def test_a_rule_that_gives_no_verdict_lets_nothing_through(place):
    state = place.run(office(top={"rules": ["careless", "all"]}, below={}), play(call("scribe", prompt="hello")))
    assert (state.status, state.child_ids) == ("failed", ())
    assert "Careless.check returned False" in state.error


def test_a_run_that_a_rule_starts_is_a_subagent(attempt):
    assert attempt({"rules": ["judged"]}) == "look edit stamp"


@agent_factory
def library(rules):
    searcher = actor("scribe", web_search(), model=FakeModel(lambda request: f"{len(request.setup.tools)} offered"))
    return actor("library", searcher, **options(rules))


@pytest.mark.parametrize(
    ("rules", "offered"), [(["no web", "all"], 0), (["delegating"], 0), (["delegating", "reads"], 1), ([], 1)]
)
def test_a_provider_tool_is_offered_only_where_it_is_allowed(place, rules, offered):
    assert place.run(library(rules=rules), play(call("scribe", prompt="search"))).answer == f"{offered} offered"


def test_in_a_process_a_question_with_nobody_to_ask_stops_the_whole_tree():
    lonely = office(top={}, below={"rules": ["ask"]}).copy(reporter=None, human=None)
    with pytest.raises(NoHumanError, match="nobody to ask"):
        lonely.run(play(call("scribe", prompt="hello")))


without_rules = actor("without_rules", look, permissions=[])
above_no_rules = actor("above_no_rules", without_rules, permissions=[AllowByDefault()])


def test_an_empty_list_of_rules_allows_nothing_even_below_an_agent_that_allows_all(place):
    state = place.run(above_no_rules, play(call("without_rules", prompt=play(call("look")))))
    assert state.answer == "Denied: no permission allows look"


@pytest.mark.parametrize(
    "rules",
    [
        [AllowByDefault(), AllowByReadOnly()],
        [DecideByHuman(), AllowByReadOnly()],
        [AllowByName("*"), DecideByHuman()],
        [AllowByName("look"), DenyByName("*")],
    ],
)
def test_a_rule_that_could_never_be_asked_is_refused(rules):
    with pytest.raises(ValueError, match="would never be asked"):
        actor("careless", permissions=rules)
