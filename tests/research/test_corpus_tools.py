import json

import pytest

from fleet import Agent, Message, State
from fleet.core.history import ToolResult
from fleet.research.search.access import CorpusAccess
from fleet.research.search.tools import corpus_tools
from fleet.testing import FakeModel, tool_call


@pytest.fixture
def use(tmp_path):
    (tmp_path / "mail.eml").write_text("Date: Mon, 16 Mar 2026 09:00:00 +0000\n\nThe walrus naps.")
    (tmp_path / "long.txt").write_text("The walrus swims.\n" * 600)
    (tmp_path / "broken.pdf").write_text("no")

    def use(name, own=None, **arguments):
        tools = corpus_tools(CorpusAccess(str(tmp_path)), lambda context: own)
        state = State(messages=[Message.user("Look.")])
        Agent(FakeModel([tool_call(name, **arguments), "Done."]), tools=tools).run(state)
        [result] = [entry for entry in state.history if isinstance(entry, ToolResult)]
        return json.loads(result.content) if result.outcome == "done" else result.content

    return use


def test_the_list_of_files_has_their_dates_and_what_is_unread(use):
    listed = use("list_files")
    assert (listed["total"], listed["not_read_in_full"]) == (3, 1)
    assert listed["files"][0] == {"source": "broken.pdf", "unread": "it is a damaged PDF"}
    assert listed["files"][2] == {"source": "mail.eml", "date": "2026-03-16", "parts": 1}


def test_further_pages_and_parts_give_the_rest(use):
    first, second = (use("search", query="walrus", page=page)["passages"] for page in (1, 2))
    assert len({hit["place"] for hit in first + second}) == len(first + second) > 5
    parts = [use("read", source="long.txt", part=part)["passages"][0]["text"] for part in (1, 2)]
    assert "".join(parts) == "The walrus swims.\n" * 600
    assert "has parts 1 to 2" in use("read", source="long.txt", part=3)


def test_a_row_with_its_own_files_sees_no_others(use):
    own = ["mail.eml"]
    assert [(hit["source"], hit["date"]) for hit in use("search", own, query="walrus")["passages"]] == [
        ("mail.eml", "2026-03-16")
    ]
    assert [file["source"] for file in use("list_files", own)["files"]] == own
    assert "no document named" in use("read", own, source="long.txt")
