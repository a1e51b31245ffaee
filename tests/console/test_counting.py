"""The grid's counts and filters agree with the rows that it shows."""

import pytest

from fleet.research.answers.outcome import Status
from fleet.research.grid.index import GridIndex
from fleet.research.grid.rows import MARKS, GridRow, Totals
from tests.research.sheets import finish, outcome_of, sheet_of


@pytest.mark.parametrize("from_format_2", [False, True])
def test_counts_and_filters_follow_answers_and_reviews(tmp_path, from_format_2):
    sheet = sheet_of(tmp_path / "q.csv", "id,question\n1,A?\n2,B?\n3,A?\n4,\n5,C?\n6,D?\n")

    def check():
        rows, totals = list(map(GridRow.of, sheet.results())), Totals()
        for row in rows:
            totals.add(row.marks, row.cost)
        with GridIndex(tmp_path, sheet) as index:
            assert index.totals() == totals
        for mark in MARKS:
            with GridIndex(tmp_path, sheet) as index:
                assert index.matches(mark) == [row.position for row in rows if mark in row.marks]

    check()
    finish(sheet, outcome_of("a"), outcome_of(None, Status.NOT_FOUND), outcome_of("c", Status.UNSUPPORTED))
    if from_format_2:
        sheet.db.execute("UPDATE rows SET statuses = NULL, cost = NULL, seconds = NULL")
    check()
    for change in (
        lambda: sheet.approve(0, "answer"),
        lambda: sheet.correct(3, "answer", "by hand"),
        lambda: sheet.ask_again(4),
        lambda: sheet.withdraw(0, "answer"),
    ):
        change()
        check()
