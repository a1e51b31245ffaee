"""A folder of documents behind a BM25 index.

The index holds the text and the list of files, so one commit changes both, and neither searching nor reading
opens a path that a model has named. Any number of processes may use one index: updates take turns on a lock.
"""

import fcntl
import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

import orjson
import tantivy
from tantivy import Occur, Query

from fleet.core.errors import FleetError
from fleet.core.records import digest
from fleet.research.documents.document import Document, Mark, Unreadable, split
from fleet.research.documents.readers import extract
from fleet.research.documents.text import clean

MAX_FILE_BYTES = 200 * 2**20
_FORMAT = 4
_MAX_QUERY_TERMS = 40
_CLUTTER = ("node_modules", "__pycache__")
_STOPWORDS = (
    "a an and are as at be been by can could did do does for from had has have how i if in into is it its many much "
    "of on or our s should that the their there these this to was we were what when where which who whom why will "
    "with would you your"
)


@dataclass(frozen=True, slots=True)
class Hit:
    """The passage ``text[start:end]`` of the document ``source``."""

    source: str
    start: int
    end: int
    part: int
    """The part of the document in which it starts."""
    place: str
    text: str
    header: str = ""
    """The names of the columns, if it starts inside a table."""
    score: float = 0


@dataclass(frozen=True, slots=True)
class File:
    name: str
    digest: str = ""
    """Of its bytes; empty when nothing of it could be read."""
    date: str = ""
    """When it was last saved or sent, by its own account or else the file system's, as YYYY-MM-DD."""
    size: int = 0
    chars: int = 0
    parts: int = 0
    problem: str = ""
    """Why it was not read in full; empty when it was."""
    stamp: str = ""
    """Changes whenever the file must be read again."""


@dataclass
class Contents:
    files: dict[str, File]
    """By path in the folder, in order, including those that could not be read."""
    indexed: int
    """How many files this update had to read."""

    @property
    def digests(self) -> dict[str, str]:
        return {name: file.digest for name, file in self.files.items() if file.digest}

    @property
    def problems(self) -> dict[str, str]:
        return {name: file.problem for name, file in self.files.items() if file.problem}

    @property
    def version(self) -> str:
        return digest(sorted(self.digests.items()))


def passage(source: str, document: Document, span: range, score: float = 0) -> Hit:
    start, end = span.start, span.stop
    place, header = document.place(start, end), document.mark_at(start).header
    return Hit(source, start, end, document.part_at(start), place, document.text[start:end], header, score)


@cache
def _analyzer() -> tantivy.TextAnalyzer:
    # Chinese and Japanese have no spaces, so there each character is a term and neighbours score as phrases.
    unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}"
    builder = tantivy.TextAnalyzerBuilder(
        tantivy.Tokenizer.regex(rf"[{unspaced}]|[\p{{L}}\p{{M}}\p{{N}}--{unspaced}]+")
    )
    for step in (
        tantivy.Filter.remove_long(80),
        tantivy.Filter.lowercase(),
        tantivy.Filter.ascii_fold(),
        tantivy.Filter.custom_stopword(_STOPWORDS.split()),
        tantivy.Filter.stemmer("english"),
    ):
        builder = builder.filter(step)
    return builder.build()


def terms(text: str) -> list[str]:
    """The words of ``text`` as the index knows them."""
    return _analyzer().analyze(clean(text))


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("source", stored=True, tokenizer_name="raw", index_option="basic")
    # Part 0 is the file's own record; part 1 is its text, and the rest are passages.
    builder.add_unsigned_field("part", stored=True, indexed=True)
    builder.add_text_field("name", tokenizer_name="words", index_option="freq")
    builder.add_text_field("text", tokenizer_name="words")
    builder.add_bytes_field("record", stored=True)
    return builder.build()


class Corpus:
    def __init__(self, folder: Path, exclude: Sequence[str] = (), semantic: bool = False) -> None:
        """``exclude`` has the paths in ``folder``, or glob patterns, of files and folders that are no sources."""
        self.semantic = semantic
        self.contents = Contents({}, 0)
        self.document = lru_cache(maxsize=64)(self._document)
        self.folder = folder.resolve()
        self._exclude = frozenset(exclude)
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._directory = cache_home / "fleet" / digest(_FORMAT, str(self.folder), sorted(exclude))
        self._schema = _schema()
        self._index: tantivy.Index | None = None

    def update(self, progress: Callable[[int, int], None] = lambda done, total: None) -> Contents:
        """Bring the index up to date with the folder, reading only the files that changed."""
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self._directory / "update.lock").open("w")
        except OSError as error:
            raise FleetError(f"The corpus index cannot be written: {error}. Set XDG_CACHE_HOME to a folder.") from None
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                index = tantivy.Index(self._schema, str(self._directory))
            except ValueError as error:
                raise FleetError(f"The corpus index is damaged: {error}. Delete {self._directory}.") from None
            index.register_tokenizer("words", _analyzer())
            index.config_reader("manual")
            problems: dict[str, str] = {}
            files, stamps = self._files(index), dict(self._walk(problems))
            changed = [name for name, stamp in stamps.items() if name not in files or files[name].stamp != stamp]
            # Seeing nothing at all is a missing mount more often than an emptied folder: keep the index.
            if stamps and (changed or files.keys() - stamps.keys()):
                writer = index.writer(heap_size=64_000_000, num_threads=1)
                for name in (files.keys() - stamps.keys()) | (files.keys() & changed):
                    writer.delete_documents_by_term("source", name)
                for done, name in enumerate(changed):
                    progress(done, len(changed))
                    files[name] = self._add(writer, name, stamps[name])
                writer.commit()
                writer.wait_merging_threads()
                index.reload()
            self._index = index
        self.document.cache_clear()
        listed = {name: File(name, problem=why) for name, why in problems.items()} | {n: files[n] for n in stamps}
        self.contents = Contents(dict(sorted(listed.items())), len(changed))
        return self.contents

    def search(self, text: str, limit: int = 5, *, within: Collection[str] | None = None, page: int = 1) -> list[Hit]:
        """The best passages for ``text``, which is plain words and never query syntax, of all files or some."""
        words = terms(text)[:_MAX_QUERY_TERMS]
        searcher = self._searcher()
        # In a large corpus, a word that is everywhere costs most of a search's time and says almost nothing.
        most = max(searcher.num_docs // 5, 5000)
        telling = {word for word in words if 0 < searcher.doc_freq("text", word) < most} or set(words)
        in_text = [self._term("text", word) for word in sorted(telling)]
        bonuses = [self._term("name", word) for word in sorted(telling)]
        pairs = (pair for pair in dict.fromkeys(pairwise(words)) if telling.issuperset(pair))
        bonuses += [Query.phrase_query(self._schema, "text", list(pair)) for pair in pairs]
        any_word = Query.boolean_query([(Occur.Should, query) for query in in_text])
        should = [(Occur.Should, Query.boost_query(query, 0.5)) for query in bonuses]
        if within is not None:
            files = Query.term_set_query(self._schema, "source", list(within))
            should.append((Occur.Must, Query.const_score_query(files, 0)))
        query = Query.boolean_query([(Occur.Must, any_word), *should])
        found = searcher.search(query, limit, count=False, offset=limit * (page - 1)).hits
        stored = ((searcher.doc(at), score) for score, at in found)
        return [Hit(**{**orjson.loads(doc["record"][0]), "score": score}) for doc, score in stored]

    def read(self, source: str, part: int = 1) -> Hit | None:
        """One part of a document, counted from 1."""
        document = self.document(source)
        if document is None or not 1 <= part <= len(document.parts):
            return None
        return passage(source, document, document.parts[part - 1])

    def _document(self, source: str) -> Document | None:
        if source not in self.contents.files:
            return None
        query = Query.boolean_query([(Occur.Must, self._term("source", source)), (Occur.Must, self._term("part", 1))])
        searcher = self._searcher()
        for _, address in searcher.search(query, 1).hits:
            stored = orjson.loads(searcher.doc(address)["record"][0])
            return Document(stored["text"], [Mark(**mark) for mark in stored["marks"]], stored["date"])
        return None

    def _term(self, field: str, value: str | int) -> Query:
        return Query.term_query(self._schema, field, value, "freq" if field in ("text", "name") else "basic")

    def _searcher(self) -> tantivy.Searcher:
        assert self._index is not None, "update() opens the index"
        return self._index.searcher()

    def _files(self, index: tantivy.Index) -> dict[str, File]:
        searcher = index.searcher()
        found = searcher.search(self._term("part", 0), max(searcher.doc_freq("part", 0), 1), count=False)
        stored = (searcher.doc(address) for _, address in found.hits)
        return {doc["source"][0]: File(**orjson.loads(doc["record"][0])) for doc in stored}

    def _walk(self, problems: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Each visible file's name, with a stamp that changes when the file does."""
        folders = [(str(self.folder), "")]
        while folders:
            folder, prefix = folders.pop()
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                problems[prefix or "."] = str(error.strerror).lower()
                continue
            for entry in entries:
                name = prefix + entry.name
                if entry.name.startswith((".", "~$")) or entry.name in _CLUTTER or self._excludes(name):
                    continue
                if not name.isprintable() and clean(name) != name.replace("\xa0", " "):
                    problems[ascii(name)] = "its name is not printable text; rename it"
                elif entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, f"{name}/"))
                elif entry.is_symlink() and not self._may_follow(entry.path):
                    problems[name] = "it links to a folder, a hidden file or somewhere outside the corpus"
                elif entry.is_file():
                    stat = entry.stat()
                    yield name, f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"

    def _excludes(self, name: str) -> bool:
        base = name.rpartition("/")[2]
        return name in self._exclude or any(fnmatchcase(n, p.rstrip("/")) for p in self._exclude for n in (name, base))

    def _may_follow(self, link: str) -> bool:
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self.folder) or not target.is_file():
            return False
        # Kubernetes keeps a mounted volume's files in a folder whose name starts with two dots, and links to them.
        parts = target.relative_to(self.folder).parts
        return not any(part.startswith(".") and not part.startswith("..") for part in parts)

    def _add(self, writer: tantivy.IndexWriter, name: str, stamp: str) -> File:
        path = self.folder / name
        records: list[object] = []
        try:
            stat = path.stat()
            if stat.st_size > MAX_FILE_BYTES:
                raise Unreadable(f"it is larger than {MAX_FILE_BYTES // 2**20} MB")
            data = path.read_bytes()
            document = extract(path.suffix.lower(), data)
            text, content = document.text, hashlib.blake2b(data, digest_size=12).hexdigest()
            day = document.date or date.fromtimestamp(stat.st_mtime).isoformat()
            problem = "; ".join(document.problems)
            file = File(name, content, day, len(data), len(text), len(document.parts), problem, stamp)
            records = [document, *(passage(name, document, span) for span in split(text, 0, len(text), 1400))]
        except Unreadable as error:
            file = File(name, problem=str(error), stamp=stamp)
        except OSError as error:
            # No stamp, so that the next update tries again.
            file = File(name, problem=str(error.strerror).lower())
        title = name.removesuffix(path.suffix)
        for part, record in enumerate([file, *records]):
            entry = tantivy.Document()
            entry.add_text("source", name)
            entry.add_unsigned("part", part)
            entry.add_bytes("record", orjson.dumps(record, default=lambda span: None))
            if isinstance(record, Hit):
                entry.add_text("name", title)
                entry.add_text("text", record.text)
            writer.add_document(entry)
        return file
