import asyncio
import collections
import dataclasses
import datetime

import pandas
import polars
import pyarrow
import pyarrow.parquet
import pydantic
import pytest

from fleet.cli import main
from fleet.cluster.batches.arrow import table_of, write_parquet
from tests.batches.app import squarer, typed

ROWS = [
    {"Company name": "Acme {x}", "year": 1999, "other": 1},
    {"Company name": "Globex", "year": None, "other": 2},
    {"Company name": None, "year": None, "other": 3},
]
TEMPLATE = "Is {Company name} from {year}? {{yes}}"


@pytest.mark.parametrize(
    "table",
    [list, iter, pandas.DataFrame, polars.DataFrame, polars.LazyFrame, pyarrow.Table.from_pylist],
    ids=["dicts", "iterator", "pandas", "polars", "lazy", "arrow"],
)
def test_every_kind_of_table_gives_the_same_prompts(cluster, table):
    items = list(cluster.map(squarer, table(ROWS), prompt=TEMPLATE).results())
    assert [item.output for item in items] == ["Is Acme {x} from 1999? {yes}", "Is Globex from ? {yes}", None]
    assert "has nothing in Company name, year" in items[2].error


@dataclasses.dataclass(slots=True)
class Slotted:
    keys: str


class Open(pydantic.BaseModel, extra="allow"):
    pass


@pytest.mark.parametrize("kind", [Slotted, Open, collections.namedtuple("Named", "keys")])
def test_any_record_is_a_row_whatever_its_fields_are_named(cluster, kind):
    (item,) = cluster.map(squarer, [kind(keys="brass")], prompt="Who has the {keys} keys?").results()
    assert item.output == "Who has the brass keys?"


def test_values_are_written_as_people_write_them(cluster):
    row = {"price": 3.14159, "day": datetime.date(2020, 1, 2), "tags": ["a", "b"]}
    (item,) = cluster.map(squarer, [row], prompt="At {price:.2f} on {day}: {tags}").results()
    assert item.input == 'At 3.14 on 2020-01-02: ["a","b"]'


@pytest.mark.parametrize(
    ("rows", "prompt", "cause"),
    [
        (ROWS, "Who founded {company}?", "'Company name', 'year'"),
        (pandas.DataFrame(ROWS), "Who founded {company}?", "'Company name', 'year'"),
        (ROWS, "Who founded it?", "must name the columns"),
        (ROWS, 'Answer {"a": 1} for {year}', "braces"),
        (ROWS, "{year", "braces"),
        (["a"], "{year}", "each row is a dict"),
        (pandas.DataFrame(ROWS), None, "prompt="),
    ],
)
def test_a_template_that_fits_no_row_submits_nothing(cluster, rows, prompt, cause):
    before = len(cluster.jobs())
    with pytest.raises((ValueError, TypeError), match=cause):
        cluster.map(squarer, rows, prompt=prompt)
    assert len(cluster.jobs()) == before


def test_unordered_results_do_not_wait_for_a_slow_item(cluster, gates):
    results = cluster.map(squarer, ["held slow", *map(str, range(1, 300))]).results(ordered=False)
    assert sorted(next(results).index for _ in range(299)) == list(range(1, 300))
    (gates / "slow").touch()
    assert [item.output for item in results] == ["held slow"]


def test_unordered_results_of_a_cancelled_batch_give_every_item_once(cluster):
    async def read():
        batch = await cluster.amap(squarer, ["held never", "2", "held never", "4", "5"], window=2)
        found = []
        async for item in batch.aresults(ordered=False):
            found.append((item.index, item.ok))
            await batch.acancel()
        return found

    first, *rest = asyncio.run(read())
    assert (first, sorted(rest)) == ((1, True), [(0, False), (2, False), (3, False), (4, False)])


def test_a_typed_answer_is_a_struct_in_arrow_and_in_parquet(cluster, tmp_path):
    batch = cluster.map(typed, ["7", "not a number"])
    good, bad = (table := batch.to_arrow()).to_pylist()
    assert (good["input"], good["output"]["sum"], good["ok"]) == ("7", 7, True)
    assert (bad["output"], bad["status"]) == (None, "failed") and "not a number" in bad["error"]
    assert main(["export", batch.id, "--out", str(tmp_path / "out.parquet"), "--url", cluster.url]) == 0
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == table.to_pylist()


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        (["text", {"a": 1}], ["text", '{"a":1}']),
        ([["a"], "text"], ['["a"]', "text"]),
        ([{}, None], ["{}", None]),
        ([2**70], [str(2**70)]),
        ([None], [None]),
    ],
)
def test_answers_that_share_no_type_are_stored_as_text(tmp_path, values, stored):
    write_parquet(table_of([{"output": value} for value in values], {}), tmp_path / "out.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["output"].to_pylist() == stored
