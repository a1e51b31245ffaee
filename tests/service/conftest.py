import functools

import pytest

from tests.faults.rig import Rig
from tests.service.app import APP


class Service(Rig):
    start_worker = functools.partialmethod(Rig.start_worker, app=APP)

    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self.env["SERVICE_FOLDER"] = str(folder)


@pytest.fixture
def rig(tmp_path):
    with Service(tmp_path) as rig:
        yield rig


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Two workers that no test may harm."""
    with Service(tmp_path_factory.mktemp("service"), lease=None) as rig:
        rig.start_worker(wait=False)
        rig.start_worker()
        yield rig.cluster
