import re
from pathlib import Path

import fleet.stores.redis

FOLDER = Path(fleet.stores.redis.__file__).with_name("lua")


def test_every_field_that_the_scripts_use_is_described():
    described = set(re.findall(r"(\w+)(?=[,:;]|$)", (FOLDER / "fields.lua").read_text(), re.M))
    code = "".join(re.sub(r"--.*", "", file.read_text()) for file in FOLDER.glob("*.lua"))
    used = set(re.findall(r"(?<![.\w])(?:run|job|parent|account|ancestor)\.(\w+)", code))
    assert len(used) > 50 and used - described == set()
