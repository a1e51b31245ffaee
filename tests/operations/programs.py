"""Finds, starts and stops the real programs that these tests run against. `.ci/tools` installs them."""

import json
import os
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("FLEET_TOOLS", ROOT / ".tools"))
SEARCH_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], str(TOOLS / "bin")])


def program(name):
    if found := shutil.which(name, path=SEARCH_PATH):
        return found
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"{name} is not installed: run .ci/tools")


def run(name, *args, check=True, **options):
    done = subprocess.run([program(name), *map(str, args)], capture_output=True, text=True, **options)
    assert not (check and done.returncode), f"{name} {args} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


@contextmanager
def running(name, *args, log, **options):
    with log.open("ab") as output:
        process = subprocess.Popen([program(name), *map(str, args)], stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def fetch(url, data=None, headers=None):
    """The status and the body. The status is None while nothing listens."""
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers or {}), timeout=20) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return None, str(error)


def fetch_json(url):
    status, body = fetch(url)
    return json.loads(body) if status == 200 else None
