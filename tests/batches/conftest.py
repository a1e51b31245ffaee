import pytest

from fleet import Cluster
from tests.batches import app


@pytest.fixture(scope="package")
def gates(tmp_path_factory):
    return tmp_path_factory.mktemp("batches")


@pytest.fixture(scope="package")
def cluster(gates):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GATES", str(gates))
        cluster = Cluster.local(app, workers=1, directory=gates / ".fleet")
    with cluster:
        yield cluster
        for job in cluster.jobs(only_open=True):
            cluster.cancel(job.spec.id)
