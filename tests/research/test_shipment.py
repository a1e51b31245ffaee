import shutil

import pytest

from fleet.core.errors import FleetError
from fleet.event_loop import wait_for
from fleet.research.search import shipment
from fleet.research.search.corpus import Corpus
from fleet.stores.history.blobs import Blobs
from fleet.stores.history.database import Database
from tests.research.samples import pdf
from tests.research.scripts import careful


def test_workers_answer_from_documents_that_are_not_on_their_disk(desk, tmp_path, monkeypatch):
    def script(request):
        shutil.rmtree(tmp_path / "docs", ignore_errors=True)  # before any worker has opened the corpus
        return careful(request)

    desk.script = script
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "the submitter's cache"))
    desk.write("q.csv", "question", "Walrus tusks?")
    [row] = desk.research()
    assert (row["status"], row["answer"]) == ("answered", "The walrus has tusks of ivory.")


def test_a_worker_fetches_only_what_changed_and_each_job_keeps_its_own_version(tmp_path, monkeypatch):
    (folder := tmp_path / "docs").mkdir()
    for name, content in {"a.pdf": pdf("Cover", "The walrus naps."), "b.md": b"apple", "c.pdf": b"no"}.items():
        (folder / name).write_bytes(content)
    sender, blobs, asked = Corpus(folder), Blobs(Database(f"sqlite:///{tmp_path}/history.sqlite")), []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "worker"))

    def received(job_id):
        sender.update()
        manifest, receiver = shipment.send(sender, blobs, job_id), Corpus(folder)
        asked.clear()
        shipment.receive(receiver, manifest, lambda keys: asked.extend(keys) or wait_for(blobs.get(keys)))
        assert receiver.contents.files == sender.contents.files
        return receiver

    first = received("first")
    assert first.search("walrus") == sender.search("walrus") != []
    assert first.document("a.pdf").place(10) == "page 2"
    (folder / "b.md").write_text("apricot")
    second = received("second")
    assert len(asked) == 2  # the manifest and one text
    assert (first.document("b.md").text, second.document("b.md").text) == ("apple\n", "apricot\n")
    with pytest.raises(FleetError, match="not in the history database"):
        shipment.receive(Corpus(folder), "corpus:pruned", lambda keys: {})
