import pytest

from fleet import FleetError
from fleet.environment import positive_number


@pytest.mark.parametrize(("text", "default", "number"), [("", 48, 48), (" 3 ", 48, 3), ("0.5", 8.0, 0.5)])
def test_a_variable_gives_its_number_and_an_empty_one_the_default(monkeypatch, text, default, number):
    monkeypatch.setenv("FLEET_SOME", text)
    assert positive_number("FLEET_SOME", default) == number


@pytest.mark.parametrize(("text", "default"), [("0", 48), ("-1", 48), ("1.5", 48), ("8s", 8.0), ("nan", 8.0)])
def test_a_variable_that_would_stall_the_work_is_refused_by_name(monkeypatch, text, default):
    monkeypatch.setenv("FLEET_SOME", text)
    with pytest.raises(FleetError, match=r"FLEET_SOME is .* above zero"):
        positive_number("FLEET_SOME", default)
