import dataclasses

import pytest

from fleet import FleetError, Limits
from fleet.core import codec
from fleet.core.history import InputMessage, ToolResult
from fleet.core.records import JobSpec, Record


def test_fields_that_a_newer_release_added_are_ignored():
    entries = [InputMessage("user", "hello", 1), ToolResult("call", "done", "fine", 1, 2, [])]
    newer = [[*values, "new"] for values in codec.unpack(codec.pack_entries(entries))]
    assert codec.unpack_entries(codec.pack(newer)) == entries

    record = Record("run", address=[], lineage=[])
    version, values = codec.unpack(codec.pack_record(record))
    assert codec.unpack_record(codec.pack([version, [*values, "new"]])) == record

    job = JobSpec("job", "lead", [], Limits(budget=2))
    values = dataclasses.asdict(job) | {"new": 1}
    values["limits"]["new"] = 1
    assert codec.unpack_job(codec.pack([version, values])) == job


def test_a_block_with_a_key_that_is_not_text_comes_back():
    entries = [InputMessage("user", [{"type": "chart", "points": {1: 2}}], 1)]
    assert codec.unpack_entries(codec.pack_entries(entries)) == entries


def test_another_format_version_is_refused():
    with pytest.raises(FleetError, match="format version 99"):
        codec.unpack_record(codec.pack([99, ["run"]]))
