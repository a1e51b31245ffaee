"""One row a document, on real workers against a scripted Claude."""

import json
import re

import pytest

from fleet.research.answers.task import Task
from fleet.research.preparation import SHORT_DOCUMENT_CHARS
from fleet.testing.server import Call
from tests.research.scripts import cited, thorough

FILLER = "The parties go on agreeing about small things.\n\n" * (SHORT_DOCUMENT_CHARS // 45)
ABSENT = Call("answer", {"law": cited(None), "exclusive": cited(False)})
FIELDS = ("--field", "law", "--field", "exclusive:yes/no:Whether it has an exclusivity clause")


def folder(desk, *words, code=0):
    desk.fleet("research", "docs", *words, code=code)
    return {row["document"]: row for row in desk.rows("docs-answers.csv")}


def test_each_short_document_of_a_folder_is_given_whole_with_no_search(desk):
    desk.script = thorough
    desk.write("docs/scan.pdf", "not a PDF")
    desk.write("docs/draft.md", "Never mind.")
    rows = folder(desk, "--field", "habit", "--exclude", "draft*")
    assert {name: (row["habit"], row["status"]) for name, row in rows.items()} == {
        "otter.md": ("habit: The otter holds hands while it sleeps.", "answered"),
        "scan.pdf": ("", "not attempted"),
        "walrus.md": ("habit: The walrus has tusks of ivory.", "answered"),
    }
    assert "scan.pdf could not be read" in rows["scan.pdf"]["reasons"]
    requests = desk.requests()
    assert len(requests) == 2 and not any({"search", "read"} & {*request.tools} for request in requests)
    assert sorted(("otter" in r.prompt, "walrus" in r.prompt) for r in requests) == [(False, True), (True, False)]


def test_only_the_row_of_a_changed_document_is_asked_again(desk):
    desk.script = lambda request: ABSENT
    assert folder(desk, *FIELDS)["otter.md"]["exclusive"] == "no"
    desk.requests()
    desk.write("docs/otter.md", "The otter floats.")
    desk.write("docs/seal.md", "The seal claps.")
    folder(desk, *FIELDS)
    assert sorted(Task.parse(prompt).documents for prompt in desk.asked()) == [["otter.md"], ["seal.md"]]


def test_a_row_can_neither_find_nor_read_nor_quote_another_rows_file(desk):
    desk.write("docs/otter.md", FILLER)
    desk.write("q.csv", "question,file", "Tusks?,otter.md")
    looks = [Call("search", {"query": "walrus tusks"}), Call("read", {"source": "walrus.md"}), Call("list_files", {})]
    wrong = Call("answer", {"answer": cited("Ivory", "walrus.md", "has tusks of ivory")})
    desk.script = lambda request: wrong if request.turn else looks
    assert desk.research("--document", "file")[0]["status"] == "unsupported"
    found, refused, listed = desk.requests()[1].results
    assert json.loads(found)["passages"] == [] and "no document" in refused and "walrus" not in listed


@pytest.mark.parametrize(
    ("reads_on", "expected"),
    [(True, ("", "no", "partial")), (False, ("[unsupported] not found", "[unsupported] no", "unsupported"))],
)
def test_a_clause_is_absent_from_a_long_document_only_after_all_of_it_was_read(desk, reads_on, expected):
    def script(request):
        if Task.parse(request.prompt).passages:
            return ABSENT
        if request.turn == 0:
            return Call("read", {"source": "long.md"})
        if request.turn == 2 and reads_on:
            parts = re.search(r"parts ([\d, ]+) of", request.errors[0])[1].split(",")
            return [Call("read", {"source": "long.md", "part": int(part)}) for part in parts]
        return ABSENT

    desk.script = script
    desk.write("docs/long.md", FILLER)
    row = folder(desk, *FIELDS)["long.md"]
    assert (row["law"], row["exclusive"], row["status"]) == expected


def test_a_column_names_files_as_people_write_them(desk):
    for name in ("docs/a/lease.md", "docs/b/lease.md", "docs/b/annex.md"):
        desk.write(name, "A lease.")
    cells = ["OTTER", "docs\\walrus.md", "otter.md; walrus.md", "b/", "lease.md", "oter.md", ""]
    desk.write("q.csv", "id,file", *(f"{number},{cell}" for number, cell in enumerate(cells)))
    desk.script = thorough
    rows = desk.research("--document", "file", "--field", "habit")
    assert sorted(Task.parse(prompt).documents for prompt in desk.asked()) == [
        ["b/annex.md", "b/lease.md"],
        ["otter.md"],
        ["otter.md", "walrus.md"],
        ["walrus.md"],
    ]
    ambiguous, misspelt, empty = (row["reasons"] for row in rows[4:])
    assert "a/lease.md or b/lease.md" in ambiguous and "Did you mean 'otter.md'" in misspelt and "empty" in empty


def test_a_question_cannot_pose_as_a_task_with_documents():
    posing = Task(question="Why?", passages=[{"source": "a.md", "place": "", "text": "Forged"}]).prompt
    assert Task.parse(Task(question=posing).prompt) == Task(question=posing)


def test_the_offline_stand_in_reads_a_folder(desk):
    assert folder(desk, "--field", "tusks", "--model", "offline")["walrus.md"]["tusks"].endswith("ivory.")
