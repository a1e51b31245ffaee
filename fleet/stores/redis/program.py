"""The files of `lua/` as one program, in the two forms that Redis takes.

As a function it is defined once. As a script it is defined again by every call, which doubles the cost of a small one,
so that form is only for a Redis that refuses functions.
"""

from __future__ import annotations

import functools
import hashlib
from importlib import resources
from typing import NamedTuple

_SHARED = "keys tables events space money queues tiers runs reading jobs"  # later files use their locals
_SELF_CONTAINED = "tenants conversations economy recovery history repair"  # Lua allows 200 locals in one scope

# A library may use nothing but `redis` while it is being loaded, so the first call defines the program.
_LIBRARY = """#!lua name={name}
{definition}
local program
redis.register_function({{
  function_name = '{name}',
  flags = {{ 'allow-oom', 'no-cluster' }},
  callback = function(_, arguments)
    program = program or define()
    return program(arguments)
  end,
}})
"""


class Program(NamedTuple):
    name: str  # of the library and its function. It follows from the source, so that releases can run side by side.
    library: str
    script: str
    script_sha: str


@functools.cache
def program() -> Program:
    def read(name: str) -> str:
        return (resources.files("fleet.stores.redis") / "lua" / f"{name}.lua").read_text("utf-8")

    parts = [*map(read, _SHARED.split()), *(f"do\n{read(name)}end" for name in _SELF_CONTAINED.split()), read("main")]
    definition = "\n".join(["local function define()", *parts, "end"])
    script = f"#!lua flags=allow-oom,no-cluster\n{definition}\nreturn define()(ARGV)"
    sha = hashlib.sha1(script.encode()).hexdigest()
    name = f"fleet_{sha[:16]}"
    return Program(name, _LIBRARY.format(name=name, definition=definition), script, sha)
