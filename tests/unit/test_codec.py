import dataclasses

import pytest

from fleet import FleetError, Limits
from fleet.core import codec
from fleet.core.history import InputMessage, ToolResult
from fleet.core.records import JobSpec, Record


def test_what_a_newer_release_added_is_never_dropped_in_silence():
    entries = [InputMessage("user", "hello", 1, True), ToolResult("call", "done", "fine", 1, 2, (), None, "worker")]
    for values in [*([*each, *"new"] for each in codec.unpack(codec.pack_entries(entries))), ["new_kind", 1]]:
        with pytest.raises(codec.NewerFormat, match="Upgrade Fleet"):
            codec.unpack_entries(codec.pack([values]))

    with pytest.raises(codec.NewerFormat):
        codec.unpack_record(codec.pack([1, [*dataclasses.astuple(Record("run")), "new"]]))

    job = dataclasses.asdict(JobSpec("job", "lead", [], Limits(budget=2)))
    for newer in (job | {"new": 1}, job | {"limits": {"new": 1}}):
        with pytest.raises(codec.NewerFormat, match="new"):
            codec.unpack_job(codec.pack([1, newer]))


def test_fields_with_their_default_are_left_out_so_that_an_older_release_reads_the_rest():
    assert codec.unpack(codec.pack_entries([InputMessage("user", "hello", 1)])) == [["message", "user", "hello", 1]]
    assert codec.unpack(codec.pack_record(Record("run", "job"))) == [1, ["run", "job"]]
    job = JobSpec("job", "lead", [], Limits(budget=2))
    assert codec.unpack(codec.pack_job(job))[1] == {
        "id": "job",
        "name": "lead",
        "address": [],
        "limits": {"budget": 2},
        "meta": {},
    }
    assert codec.unpack_job(codec.pack_job(job)) == job


def test_a_block_with_a_key_that_is_not_text_comes_back():
    entries = [InputMessage("user", [{"type": "chart", "points": {1: 2}}], 1)]
    assert codec.unpack_entries(codec.pack_entries(entries)) == entries


def test_another_format_version_is_refused():
    with pytest.raises(FleetError, match="format version 99"):
        codec.unpack_record(codec.pack([99, ["run"]]))
