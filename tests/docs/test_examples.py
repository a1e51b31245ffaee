"""The Python examples in the docs, run against a scripted provider.

A page's blocks run in order as one program. A block that opens with `# NAME.py` is saved under that name and run by
itself. `# > TEXT` says that the output goes on to contain TEXT.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fleet
import fleet.permissions
from fleet.testing.server import Call, ScriptedServer

ROOT = Path(__file__).parents[2]


def example_of(schema, definitions):
    if "$ref" in schema:
        return example_of(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if choices := schema.get("enum"):
        return choices[0]
    if schema["type"] == "object":
        return {name: example_of(schema["properties"][name], definitions) for name in schema.get("required", ())}
    if schema["type"] == "array":
        return [example_of(schema["items"], definitions)]
    return {"string": "example", "integer": 1, "number": 1.5, "boolean": True}[schema["type"]]


def obliging(request):
    """Calls its first tool once, and then answers."""
    tools = [tool for tool in request.body.get("tools", ()) if "input_schema" in tool]
    if tools and not request.results:
        schema = tools[0]["input_schema"]
        return Call(tools[0]["name"], example_of(schema, schema.get("$defs")))
    return json.dumps(example_of(request.schema, request.schema.get("$defs"))) if request.schema else "An answer."


def programs_in(page):
    programs = {}
    for block in re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE):
        name = named[1] if (named := re.match(r"# (\w+\.py)\n", block)) else "examples.py"
        programs[name] = f"{programs.get(name, '')}{block}\n"
    return programs


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/guide.md", "docs/reference.md", "docs/web-service.md", "docs/batches.md", "docs/repair.md"],
)
def test_the_examples_run_and_print_what_they_say(page, tmp_path):
    programs = programs_in(page)
    assert programs, f"{page} has no Python examples"
    assert "# > " in "".join(programs.values()), f"{page} promises no output"
    for name, source in programs.items():
        (tmp_path / name).write_text(source)
    with ScriptedServer(obliging) as server:
        for name, source in programs.items():
            env = os.environ | server.env
            done = subprocess.run([sys.executable, name], cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            output = done.stdout
            for promised in re.findall(r"# > (.*)", source):
                _, found, output = output.partition(promised)
                assert found, f"{name} did not print {promised!r}:\n{done.stdout}"
        assert server.violations == []


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text()
    for module in (fleet, fleet.permissions):
        assert all(getattr(module, name) for name in module.__all__)
        assert [name for name in module.__all__ if not re.search(rf"\b{name}\b", reference)] == []
