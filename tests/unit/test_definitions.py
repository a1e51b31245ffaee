"""What an Agent accepts, and what tells two agents apart."""

import asyncio
import functools
import io
import types

import pytest
from pydantic import BaseModel

from fleet import Agent, FileStore, Message, Reporter, State, ToolContext, agent_tool, subagent_tools, tool, web_search
from fleet.channels import register
from fleet.engine.addresses import App
from fleet.permissions import DecideByHuman, DenyByName, Permission
from fleet.testing import FakeModel, tool_call


class Schemas:
    class Stock(BaseModel):
        count: int


class SpendUpTo(Permission):
    def __init__(self, dollars):
        self.dollars, self.asked = dollars, 0

    def check(self, call, tool):
        return None


def whoami(state: State | None = None, context: ToolContext | None = None) -> str:
    return f"{state.name} {context.call.name}"


def rewind(tape: io.StringIO) -> None:
    pass


def calling(**options):
    script = [tool_call("whoami"), lambda request: request.messages[-1].content[0]["content"]]
    return Agent(FakeModel(script), name="me", reporter=None, **options)


def test_optional_state_and_context_parameters_are_filled():
    assert calling(tools=[whoami]).run("go") == "me whoami"


def test_what_a_partial_binds_is_hidden_from_the_model_and_cannot_be_replaced():
    def read(path: str, root: str) -> str:
        return f"{root}/{path}"

    confined = tool(functools.partial(read, root="/safe"))
    assert "safe" not in str(confined.spec)
    script = [[tool_call("read", path="a"), tool_call("read", path="a", root="/")], lambda r: r.messages[-1].content]
    answer = Agent(FakeModel(script), tools=[confined], reporter=None).run("go")
    assert '"/safe/a"' in answer and "root: Extra inputs are not permitted" in answer


def test_a_tool_on_a_method_belongs_to_its_instance():
    class Badge:
        def __init__(self, name):
            self.name = name

        @tool(read_only=True)
        def whoami(self) -> str:
            return self.name

    assert [calling(tools=[Badge(name).whoami], permission_mode="plan").run("go") for name in "ab"] == ["a", "b"]


def test_a_tool_can_be_given_further_options():
    hasty = tool(tool(whoami, read_only=True), timeout=60)
    assert (hasty.read_only, hasty.timeout, calling(tools=[hasty]).run("go")) == (True, 60, "me whoami")


def test_an_empty_last_message_is_refused_like_an_empty_prompt():
    with pytest.raises(ValueError, match="The prompt is empty"):
        calling().run(State(messages=[Message.user(" ")]))


def test_an_agent_is_addressed_by_its_first_variable_and_not_by_a_later_alias():
    module = types.ModuleType("app")
    module.lead = module.each = agent = Agent(FakeModel(["hi"]))
    assert App(module).paths[agent] == ("lead",)


def test_a_tool_that_changes_its_arguments_leaves_the_history_alone():
    def tag(record: dict) -> None:
        record["tags"].append("seen")

    state = State(messages=[Message.user("go")])
    Agent(FakeModel([tool_call("tag", record={"tags": []}), "done"]), tools=[tag], reporter=None).run(state)
    assert state.messages[1].content[0]["input"] == {"record": {"tags": []}}


def test_a_loaded_answer_has_its_type_even_if_that_is_nested_in_a_class(tmp_path):
    store = FileStore(tmp_path)
    Agent(FakeModel([{"count": 3}]), output=Schemas.Stock, store=store, reporter=None).run("go")
    assert store.load(store.list()[0].id).answer == Schemas.Stock(count=3)


def test_one_tool_or_one_rule_needs_no_list():
    assert calling(tools=whoami, permissions=DenyByName("who*")).run("go").startswith("Denied")


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: calling(store="runs"), r"FileStore\(folder\)"),
        (lambda: calling(limits=5), r"Limits\(budget=5\)"),
        (lambda: calling().run("go", 5), r"Limits\(budget=5\)"),
        (lambda: calling(instructions="Be brief"), r"Agent\(\) got an unexpected keyword argument 'instructions'"),
        (lambda: calling(system=["Be brief"]), "system must be text"),
        (lambda: calling(tools=[web_search]), "web_search cannot be a tool.* If it makes tools, call it"),
        (lambda: tool(rewind), r"rewind cannot be a tool: .*StringIO'>\. Give it named parameters"),
        (lambda: tool("whoami"), r"tool\(name=\.\.\.\)"),
        (lambda: tool(whoami, exception_handler=OSError), "takes a function such as"),
        (lambda: DenyByName([tool(whoami)]), "takes tools' names"),
        (lambda: DecideByHuman(input), "a Human subclass"),
        (lambda: type("Live", (Reporter,), {"on_text": asyncio.sleep}), "Live.on_text would never run"),
        (lambda: register("slack"), "takes channels"),
        (lambda: subagent_tools(lambda: calling()), "from an agent's name"),
        (
            lambda: agent_tool(name="n", description="d", input=Schemas.Stock, create_agent=calling, prompt="{count}"),
            "to text",
        ),
        (lambda: FakeModel("hello"), r"FakeModel\(\['hello'\]\)"),
    ],
)
def test_an_option_of_the_wrong_type_is_refused_with_the_fix(mistake, fix):
    with pytest.raises(TypeError, match=fix):
        mistake()


def test_agents_differ_by_the_arguments_of_their_rules_but_not_by_what_those_count():
    used = SpendUpTo(10)
    used.asked = 3
    small, same, large = (calling(permissions=[rule]).fingerprint for rule in (SpendUpTo(10), used, SpendUpTo(1000)))
    assert small == same != large


def test_the_order_of_a_rules_patterns_makes_no_other_agent():
    one, other = (calling(permissions=[DenyByName(names)]).fingerprint for names in (["a", "b"], ["b", "a"]))
    assert one == other


def test_a_reply_of_nothing_but_white_space_is_not_sent_back():
    state = State(messages=[Message.user("go")])
    Agent(FakeModel(["\n\n"]), reporter=None).run(state)
    assert [message.role for message in state.messages] == ["user"]
