import io
import json
import os
import subprocess
import sys

import pytest

from fleet.cli import main
from fleet.research.search import folder as folder_module
from fleet.research.search.corpus import Corpus
from tests.research.samples import PICTURE, docx, pdf, zipped


def folder_of(tmp_path, files):
    folder = tmp_path / "docs"
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def indexed(tmp_path, files):
    corpus = Corpus(folder_of(tmp_path, files))
    return corpus, corpus.update()


WORD_BODY = (
    "<p><r><t>Intro</t></r></p><p><r><t>The wal</t></r><del><r><t>gone</t></r></del><r><t>rus naps.</t></r></p>"
    "<tbl><tr><tc><p><r><t>tusks</t></r></p></tc><tc><p><r><t>2</t></r></p></tc></tr></tbl>"
)
STRICT = docx(
    "<w:p><w:r><w:t>Intro</w:t></w:r></w:p>",
    namespace="http://purl.oclc.org/ooxml/wordprocessingml/main",
    header="<w:p><w:r><w:t>Walrus naps, v4</w:t></w:r></w:p>",
)
PAGE = "<script>walrus()</script>\n<nav>walrus</nav>\n<p>The <b>wal</b>rus\n naps &amp; eats.</p>"


@pytest.mark.parametrize(
    ("name", "content", "place", "text"),
    [
        ("a.md", "# Sea\r\n\r\nThe walrus naps.", "lines 1-3", "# Sea\n\nThe walrus naps.\n"),
        ("a.txt", "The walrus naps at the café.".encode("utf-16"), "line 1", "The walrus naps at the café.\n"),
        ("a.py", "def walrus_nap(): ...", "line 1", "def walrus_nap(): ...\n"),
        ("a.HTML", PAGE, "HTML line 3", "The walrus naps & eats.\n\n"),
        ("a.pdf", pdf("Cover", "The walrus naps."), "pages 1-2", "Cover\nThe walrus naps.\n"),
        ("a.docx", docx(WORD_BODY), "paragraphs 1-3", "Intro\nThe walrus naps.\ntusks | 2\n"),
        ("a.docx", STRICT, "paragraphs 1-2", "Intro\nWalrus naps, v4\n"),
    ],
    ids=["markdown", "text", "code", "html", "pdf", "docx", "strict docx with a header"],
)
def test_each_format_is_found_with_its_place(tmp_path, name, content, place, text):
    corpus, _ = indexed(tmp_path, {name: content})
    [hit] = corpus.search("Where do walruses nap?")
    assert (hit.source, hit.place, hit.text) == (name, place, text)


def test_files_that_cannot_be_read_are_listed_and_the_rest_is_searched(tmp_path, without_ocr):
    files = {
        "scan.pdf": pdf(PICTURE),
        "mixed.pdf": pdf("The walrus naps.", PICTURE),
        "broken.pdf": b"%PDF-1.4 no",
        "broken.docx": b"PK no",
        "photo.png": b"\x89PNG\r\n\x1a\n" + bytes(range(256)),
        "empty.txt": "",
    }
    corpus, contents = indexed(tmp_path, files)
    assert contents.problems.keys() == files.keys()
    assert "OCR" in contents.problems["scan.pdf"]
    assert "1 of its 2 pages" in contents.problems["mixed.pdf"]
    assert [hit.source for hit in corpus.search("walrus")] == ["mixed.pdf"]
    assert corpus.update().problems == contents.problems


def test_hidden_files_and_everything_outside_the_folder_stay_out(tmp_path):
    folder = folder_of(tmp_path, {"a.md": "public", ".env": "secret", ".git/config": "secret", "out.csv": "secret"})
    (tmp_path / "outside.md").write_text("secret")
    for link, target in {"b.md": "../outside.md", "c.md": ".env", "up": "..", "loop": "loop", "d.md": "a.md"}.items():
        (folder / link).symlink_to(target)
    os.mkfifo(folder / "pipe.txt")
    corpus = Corpus(folder, exclude=["out.csv"])
    assert corpus.update().digests.keys() == {"a.md", "d.md"}
    assert corpus.search("secret") == []
    for name in ("../outside.md", str(tmp_path / "outside.md"), ".env", "b.md", "up/outside.md"):
        assert corpus.read(name) is None


def test_an_update_reads_only_what_changed(tmp_path):
    corpus, first = indexed(tmp_path, {"a.md": "apple", "b.md": "banana", "c.md": "cherry"})
    assert (first.indexed, Corpus(corpus.folder).update().indexed) == (3, 0)
    (corpus.folder / "b.md").unlink()
    folder_of(tmp_path, {"a.md": "apricot", "d.md": "damson"})
    assert corpus.update().indexed == 2
    found = {hit.text.strip() for hit in corpus.search("apple apricot banana cherry damson")}
    assert found == {"apricot", "cherry", "damson"}


def test_processes_that_update_at_once_index_each_file_once(tmp_path):
    folder = folder_of(tmp_path, {f"{number}.md": f"walrus {number}" for number in range(200)})
    program = (
        "import sys, pathlib; from fleet.research.search.corpus import Corpus;"
        "corpus = Corpus(pathlib.Path(sys.argv[1]));"
        "print(corpus.update().indexed, len(corpus.search('walrus', 1000)))"
    )
    processes = [subprocess.Popen([sys.executable, "-c", program, folder], stdout=subprocess.PIPE) for _ in range(3)]
    assert sorted(process.communicate()[0].strip() for process in processes) == [b"0 200", b"0 200", b"200 200"]


def test_rare_words_rank_first_and_a_query_is_never_syntax(tmp_path):
    files = {f"{number}.md": "common words" for number in range(9)} | {"x.md": "rare", "zh.md": "公司成立于北京"}
    corpus, _ = indexed(tmp_path, files)
    assert corpus.search('common AND (rare:"* -')[0].source == "x.md"
    assert corpus.search("公司在哪里成立")[0].source == "zh.md"
    assert corpus.search("what is the") == corpus.search("") == []


def test_reading_every_part_gives_back_the_whole_file(tmp_path):
    text = "\n".join(f"line {number} " * (number % 7) * 40 for number in range(60))
    corpus, contents = indexed(tmp_path, {"a.txt": text})
    parts = [corpus.read("a.txt", part + 1) for part in range(contents.files["a.txt"].parts)]
    assert "".join(part.text for part in parts) == corpus.document("a.txt").text == text + "\n"
    assert corpus.document("a.txt").place(0, len(text)) == "lines 1-60"


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Die Verträge wurden mit den Häusern und der Stadt geschlossen.", "Haus"),
        ("Es gilt für die Daten eine Aufbewahrungsfrist von einem Jahr.", "Frist"),
        ("Les données sont chiffrées dans le centre et sur les chevaux.", "cheval"),
        ("Резервные копии хранятся в Москве.", "резервная копия"),
        ("يتم تشفير البيانات والنسخ الاحتياطية", "بيانات"),
        ("บริษัทเก็บสำรองข้อมูลไว้สามสิบวัน", "สำรองข้อมูลกี่วัน"),
        ("백업은 서울에서 보관됩니다", "서울"),
        ("Kopie zapasowe są przechowywane w Łodzi przez trzydzieści dni.", "zapasowych"),
        ("Send an e-mail.", "email"),
        ("Both parties must re-sign.", "re-sign"),
        ("The office is in Zürich.", "zurich"),
    ],
)
def test_a_word_is_found_in_another_form_of_its_own_language(tmp_path, text, query):
    others = {"en.txt": "The walrus naps on the ice.", "de.txt": "Der Otter ist mit dem Fisch in der Höhle."}
    corpus, _ = indexed(tmp_path, {"x.txt": text, **others})
    assert corpus.search(query)[0].source == "x.txt"


def test_every_sentence_is_whole_in_some_passage(tmp_path):
    sentences = [f"Clause k{number} binds the supplier and\nits agents until y{number}." for number in range(150)]
    corpus, _ = indexed(tmp_path, {"a.txt": " ".join(sentences)})
    for number, sentence in enumerate(sentences):
        assert sentence in corpus.search(f"k{number} y{number}")[0].text


def test_a_search_keeps_to_the_given_files_and_has_further_pages(tmp_path):
    corpus, _ = indexed(tmp_path, {f"{number}.md": "walrus " + "ice " * number for number in range(12)})
    pages = [[hit.source for hit in corpus.search("walrus", page=page)] for page in (1, 2, 3, 4)]
    assert [name for page in pages for name in page] == [f"{number}.md" for number in range(12)]
    assert [hit.source for hit in corpus.search("walrus", within=["11.md"])] == ["11.md"]
    assert corpus.search("walrus", within=[]) == []


def test_excluded_files_are_never_found_and_need_no_second_reading(tmp_path):
    names = ["a.md", "a [1].md", "old/b.md", "x/old/c.md", "x/d.draft.md"]
    corpus, _ = indexed(tmp_path, dict.fromkeys(names, "walrus"))
    narrow = Corpus(corpus.folder, exclude=["old/", "*.draft.md", "a [1].md"])
    assert list(narrow.update().files) == [hit.source for hit in narrow.search("walrus")] == ["a.md"]
    assert narrow.document("old/b.md") is None
    assert corpus.update().indexed == 0


def test_a_running_job_keeps_its_text_when_the_folder_changes(tmp_path):
    corpus, _ = indexed(tmp_path, {"a.md": "apple"})
    indexed(tmp_path, {"a.md": "apricot"})
    assert corpus.search("apple")[0].text == corpus.document("a.md").text == "apple\n"


def test_an_interrupted_update_keeps_what_it_has_read(tmp_path):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    folder = folder_of(tmp_path, dict.fromkeys("abcde", "walrus"))
    with pytest.raises(KeyboardInterrupt):
        Corpus(folder).update(interrupt)
    assert Corpus(folder).update().indexed == 3


def test_pdfs_read_in_other_processes_are_all_indexed(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "_WORTH_PROCESSES", 0)
    corpus, contents = indexed(tmp_path, {f"{number}.pdf": pdf(f"walrus {number}") for number in range(5)})
    assert [corpus.document(name).text for name in contents.files] == [f"walrus {number}\n" for number in range(5)]


def test_the_corpus_command_lists_shows_and_searches(tmp_path, capsys, monkeypatch):
    archive = zipped({"in/a.txt": "The walrus naps.\x1b[2J", "b.bin": bytes(range(256))})
    folder = str(folder_of(tmp_path, {"a.zip": archive, "c.md": "The otter swims.", "d.pdf": "no"}))

    def fleet(*words, code=0):
        assert main(["corpus", *words]) == code
        return capsys.readouterr()

    listed = [json.loads(line) for line in fleet("list", folder, "--json").out.splitlines()]
    assert [file["status"] for file in listed] == ["partly read", "read", "unread"]
    assert "partly read: b.bin: it is not text" in fleet("list", folder).out
    assert fleet("show", folder, "a.zip").out == "The walrus naps.\n"
    assert "damaged" in fleet("show", folder, "d.pdf", code=1).err
    assert "Did you mean 'c.md'" in fleet("show", folder, "c.m", code=1).err
    assert "1. a.zip, in/a.txt, line 1" in fleet("search", folder, "walrus").out
    monkeypatch.setattr("sys.stdin", io.StringIO("otter\nnothing\n"))
    lines = [json.loads(line) for line in fleet("search", folder, "--json", "-").out.splitlines()]
    found = [(line["query"], [(hit["source"], hit["text"]) for hit in line["hits"]]) for line in lines]
    assert found == [("otter", [("c.md", "The otter swims.\n")]), ("nothing", [])]
