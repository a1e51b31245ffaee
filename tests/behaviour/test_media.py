"""Pictures and documents on their way through prompts, tools and subagents."""

from pydantic import BaseModel

from fleet import Agent, Document, Image, Message, State, agent_tool, parallelize
from fleet.core import codec
from fleet.core.media import media_in
from fleet.testing import FakeModel, tool_call
from tests.behaviour.stage import results
from tests.support.media import pdf, picture

PNG, PDF = picture(), pdf()


def screenshot(url: str):
    return [f"This is {url}:", Image(PNG), "and its terms:", Document(PDF)]


def see(request):
    """Makes the call that its prompt names, and then says which files it was last sent."""
    if not request.turn and (name := request.prompt.split()[0]) != "Look":
        args = {"items": ["a", "b"]} if name.endswith("batch") else {"url": "a"}
        return tool_call(name, **args)
    files = [
        {b"\x89PNG": "png", b"%PDF": "pdf"}[block["source"]["data"][:4]]
        for block in media_in(request.messages[-1].content)
    ]
    return " ".join(files) or request.messages[-1].content[0]["content"]


def ask_inside(url: str) -> str:
    return Agent(FakeModel(see)).run(["Look", Document(PDF)])


class Page(BaseModel):
    url: str


critic = agent_tool(
    name="critic",
    description="Looks",
    input=Page,
    create_agent=lambda: Agent(FakeModel(see)),
    prompt=lambda page: ["Look", Image(PNG)],
)
viewer = Agent(FakeModel(see), tools=[screenshot, parallelize(screenshot), ask_inside, critic])


def test_a_prompt_may_have_files_and_their_bytes_are_stored_as_they_are(place):
    state = place.run(viewer, ["Look", Image(PNG), Document(PDF)])
    assert state.answer == "png pdf" and PNG in codec.pack_entries(state.history)


def test_a_batchs_prompts_may_have_files(cluster):
    items = cluster.map(viewer, [["Look", Image(PNG)], ["Look", Document(PDF)], ["Look", Image(PNG)]]).results(60)
    assert [item.output for item in items] == ["png", "pdf", "png"]


def test_a_tool_may_return_files_mixed_with_text(place):
    state = place.run(viewer, "screenshot")
    assert state.answer == "png pdf" and results(state)[0].content.startswith("This is a:\n[image/png")
    assert place.run(viewer, "screenshot_batch").answer == "png pdf png pdf"


def test_a_subagents_prompt_may_have_files(place):
    assert [place.run(viewer, name).answer for name in ("critic", "ask_inside")] == ["png", "pdf"]


def test_files_that_cannot_fit_the_window_give_the_model_an_error():
    state = State(messages=[Message.user("screenshot")])
    small = viewer.copy(model=FakeModel(see, context_window=1500), reporter=None)
    assert "cannot be shown" in small.run(state) and results(state)[0].outcome == "error"
