"""Requests that are made from the server's own description of itself, both valid and not."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings, strategies
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from tests.server.conftest import TOKEN


def fuzz(url, operation, mode, real):
    @settings(
        max_examples=40 if operation.label == "POST /v1/jobs" else 6,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=mode), strategies.booleans())
    def try_it(case, is_made_up):
        if not is_made_up:  # or nearly every request would end at "no such job"
            case.path_parameters |= {"id": real} if "id" in case.path_parameters else {}
            if isinstance(case.body, dict) and "agent" in case.body:
                case.body["agent"] = "echo"
        case.call_and_validate(
            base_url=url,
            headers={"Authorization": f"Bearer {TOKEN}"},
            checks=[not_a_server_error, status_code_conformance, response_schema_conformance],
        )

    try_it()


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode), ids=lambda mode: mode.value)
def test_no_request_makes_the_server_fail(api, url, mode):
    described = api.get("/openapi.json")
    assert "prefixItems" not in described.text  # a tuple, which many tools that read the description cannot take
    schema = schemathesis.openapi.from_dict(described.json())
    for operation in (each.ok() for each in schema.get_all_operations()):
        if mode.is_negative and not (operation.query or operation.body):
            continue
        real = api.run("echo", "Hello")["id"] if operation.path_parameters else None
        fuzz(url, operation, mode, real)
