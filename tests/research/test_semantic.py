"""These download three small English models from the Hugging Face hub, once."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download

from fleet.core.errors import FleetError
from fleet.event_loop import wait_for
from fleet.research.search import embedding, shipment
from fleet.research.search.corpus import Corpus
from fleet.research.search.semantic import Meanings
from fleet.stores.history.blobs import Blobs
from fleet.stores.history.database import Database

PUBLISHED_WEIGHTS = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = {
    "a.txt": "Employees must present a badge at the gate.",
    "b.txt": "We keep copies of customer records for five weeks in case of loss.",
    "c.txt": "Invoices are payable within thirty days. Reference ZX-4471.",
}


@pytest.fixture(autouse=True)
def small_models(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path.home() / ".cache" / "huggingface" / "hub"))
    monkeypatch.setattr(embedding, "MULTILINGUAL", embedding.Source(PUBLISHED_WEIGHTS, ("model.safetensors",)))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "docs").mkdir()
    for name, text in TEXTS.items():
        (tmp_path / "docs" / name).write_text(text)
    return tmp_path / "docs"


def test_the_graph_built_from_weights_agrees_with_the_published_onnx_file():
    built, (published, _) = embedding.embedders()
    one, two, _ = TEXTS.values()
    assert built.embed(one) @ published.embed(one) > 0.97
    assert built.embed(one) @ published.embed(two) < 0.5


def test_every_model_scores_on_one_scale_so_that_english_passages_do_not_crowd_out_the_others():
    general, english = embedding.embedders()
    for model in (general, *english):
        badge, copies, _ = (model.similarity("How long are backups kept?", model.embed(t)) for t in TEXTS.values())
        assert -0.2 < badge < 0.2 < copies < 0.7


def test_a_question_in_other_words_is_found_only_by_meaning(folder):
    by_words, by_meaning = Corpus(folder), Corpus(folder, semantic=True)
    by_words.update()
    assert by_meaning.update().indexed == 0
    assert by_words.search("backup retention period") == []
    assert by_meaning.search("backup retention period")[0].text == TEXTS["b.txt"] + "\n"
    assert by_meaning.search("ZX-4471")[0].source == "c.txt"
    assert [hit.source for hit in by_meaning.search("backup retention", within=["a.txt"])] == ["a.txt"]
    (folder / "b.txt").unlink()
    (folder / "a.txt").write_text("Snapshots of the database are stored for a month.")
    by_meaning.update()
    assert [hit.source for hit in by_meaning.search("backup retention period")] == ["a.txt", "c.txt"]


def test_a_worker_takes_the_submitters_vectors_and_embeds_only_the_query(folder, tmp_path, monkeypatch):
    sender, blobs = Corpus(folder, semantic=True), Blobs(Database(f"sqlite:///{tmp_path}/history.sqlite"))
    sender.update()
    manifest = shipment.send(sender, blobs, "job")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "worker"))
    monkeypatch.delattr(Meanings, "_embedded")
    receiver = Corpus(folder, semantic=True)
    shipment.receive(receiver, manifest, lambda keys: wait_for(blobs.get(keys)))
    assert receiver.search("backup retention") == sender.search("backup retention") != []


def test_a_model_may_be_a_folder_and_a_wrong_one_is_explained(folder, tmp_path, monkeypatch):
    (model := tmp_path / "model").mkdir()
    monkeypatch.setenv("FLEET_EMBEDDING_MODEL", str(model))
    with pytest.raises(FleetError, match=r"it has no tokenizer\.json"):
        Corpus(folder, semantic=True).update()
    shutil.copy(hf_hub_download(embedding.ENGLISH[0].name, "tokenizer.json"), model)
    shutil.copy(hf_hub_download(embedding.ENGLISH[0].name, "onnx/model_quantized.onnx"), model / "model.onnx")
    corpus = Corpus(folder, semantic=True)
    corpus.update()
    assert corpus.search("building access control")[0].source == "a.txt"
