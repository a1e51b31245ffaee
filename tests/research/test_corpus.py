import os
import subprocess
import sys

import pytest

from fleet.research.search.corpus import Corpus
from tests.research.samples import PICTURE, docx, pdf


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
    "<p><r><t>Intro</t></r></p>",
    "<p><r><t>Walrus naps, v4</t></r></p>",
    "http://purl.oclc.org/ooxml/wordprocessingml/main",
)
PAGE = "<script>walrus()</script>\n<nav>walrus</nav>\n<p>The <b>wal</b>rus\n naps &amp; eats.</p>"


@pytest.mark.parametrize(
    ("name", "content", "place", "text"),
    [
        ("a.md", "# Sea\r\n\r\nThe walrus naps.", "lines 1-3", "# Sea\n\nThe walrus naps.\n"),
        ("a.txt", "The walrus naps at the café.".encode("utf-16"), "line 1", "The walrus naps at the café.\n"),
        ("a.py", "def walrus_nap(): ...", "line 1", "def walrus_nap(): ...\n"),
        ("a.HTML", PAGE, "HTML lines 3-4", "The walrus naps & eats.\n\n"),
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


def test_files_that_cannot_be_read_are_listed_and_the_rest_is_searched(tmp_path):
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
