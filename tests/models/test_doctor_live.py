import json

import pytest

from fleet.cli import doctor, main
from fleet.testing.server import Call, Cited, Failure, Page, ScriptedServer, WebSearch

PAGE = Page("https://example.com/shannon", "Shannon", "He was born in 1916.")


def as_documented(request):
    if "door" in request.prompt:
        return request.results[0] if request.turn else Call("door_code")
    if "bolts" in request.prompt:
        return '{"total": 7}' if "total" in request.prompt else '{"counts": {"bolts": 3, "nuts": 4}}'
    if "Shannon" in request.prompt:
        return [WebSearch("Shannon", [PAGE]), '{"year": 1916}' if "year" in request.prompt else Cited("1916", PAGE)]
    return "Blue" if "colour" in request.prompt else "OK"


@pytest.fixture
def server(monkeypatch):
    for name in ("check_key", "check_collector"):
        monkeypatch.setattr(doctor, name, lambda: doctor.Finding("other", "ok", ""))
    monkeypatch.setattr(doctor, "_check_cluster", lambda args: [])
    with ScriptedServer(as_documented) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def examine(capsys, *options):
    code = main(["doctor", "--json", *options])
    printed = capsys.readouterr()
    findings = [each for each in json.loads(printed.out) if each["check"] != "other"]
    return code, {each["check"]: f"{each['level']}: {each['message']}" for each in findings}, printed.err


def test_nothing_is_spent_without_the_option(server, capsys):
    assert (examine(capsys)[:2], server.requests) == ((0, {}), [])


def test_a_provider_that_behaves_as_documented_passes_and_the_cost_is_told(server, capsys):
    code, findings, said = examine(capsys, "--live")
    assert code == 0 and len(findings) == 7 and all(each.startswith("ok") for each in findings.values()), findings
    assert "should cost a few cents" in said and f"${server.bill.dollars:.4f}" in findings["spent"]


def test_surprises_are_reported_and_the_other_checks_go_on(server, capsys):
    def script(request):
        if request.schema and request.tools:
            return Failure(400, "Citations cannot be combined with output_config.format")
        return Failure(400, "No pictures") if "colour" in request.prompt else as_documented(request)

    server.script, server.options.cache_minimum = script, 10**6
    code, findings, _ = examine(capsys, "--live")
    levels = {name: finding.partition(":")[0] for name, finding in findings.items() if not finding.startswith("ok")}
    assert (code, levels) == (1, {"picture": "failed", "caching": "warning", "typed search": "warning"})
    assert "Citations cannot be combined" in findings["typed search"]


def test_a_bad_key_ends_the_checks_at_once(server, capsys):
    server.options.api_key = "another"
    code, findings, _ = examine(capsys, "--live")
    assert (code, list(findings), len(server.requests)) == (1, ["tool call", "spent"], 1)
