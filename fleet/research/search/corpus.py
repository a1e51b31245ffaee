"""A folder of documents behind a BM25 index.

The index holds the text and the list of files, so one commit changes both, and neither searching nor reading
opens a path that a model has named. Any number of processes may use one index: updates take turns on a lock.
"""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import orjson
import tantivy
from tantivy import Occur, Query

from fleet.core.errors import FleetError
from fleet.core.records import digest
from fleet.research.documents.readers import Passage, Unreadable, extract
from fleet.research.documents.text import clean

MAX_FILE_BYTES = 200 * 2**20
_FORMAT = 3
_MAX_QUERY_TERMS = 40
_CLUTTER = ("node_modules", "__pycache__")
_STOPWORDS = (
    "a an and are as at be been by can could did do does for from had has have how i if in into is it its many much "
    "of on or our s should that the their there these this to was we were what when where which who whom why will "
    "with would you your"
)


@dataclass(frozen=True, slots=True)
class Hit:
    source: str
    part: int
    passage: Passage
    score: float = 0


@dataclass(frozen=True, slots=True)
class _File:
    stamp: str
    content: str
    """A digest of the bytes; empty when nothing of the file is in the index."""
    problem: str


@dataclass
class Contents:
    digests: dict[str, str]
    """A digest of each file that can be searched, by its path in the folder."""
    problems: dict[str, str]
    """Why a file, or part of it, could not be read."""
    indexed: int
    """How many files this update had to read."""

    @property
    def version(self) -> str:
        return digest(sorted(self.digests.items()))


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
    # Part 0 is the file's own record; its passages count from 1.
    builder.add_unsigned_field("part", stored=True, indexed=True)
    builder.add_text_field("name", tokenizer_name="words", index_option="freq")
    builder.add_text_field("text", tokenizer_name="words")
    builder.add_bytes_field("record", stored=True)
    return builder.build()


class Corpus:
    def __init__(self, folder: Path, exclude: Sequence[str] = ()) -> None:
        """``exclude`` names files, relative to ``folder``, that are no sources, such as the job's own output."""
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
        problems.update({name: files[name].problem for name in stamps if files[name].problem})
        digests = {name: files[name].content for name in stamps if files[name].content}
        return Contents(digests, dict(sorted(problems.items())), len(changed))

    def search(self, text: str, limit: int = 5) -> list[Hit]:
        """The best passages for ``text``, which is plain words and never query syntax."""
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
        return self._hits(Query.boolean_query([(Occur.Must, any_word), *should]), limit)

    def read(self, source: str, part: int, count: int) -> list[Hit]:
        """Up to ``count`` passages of one file, in order, from its ``part``-th."""
        first = min(max(part, 1), 2**32)
        parts = Query.term_set_query(self._schema, "part", range(first, first + count))
        query = Query.boolean_query([(Occur.Must, self._term("source", source)), (Occur.Must, parts)])
        return sorted(self._hits(query, count), key=lambda hit: hit.part)

    def _term(self, field: str, value: str | int) -> Query:
        return Query.term_query(self._schema, field, value, "freq" if field in ("text", "name") else "basic")

    def _searcher(self) -> tantivy.Searcher:
        assert self._index is not None, "update() opens the index"
        return self._index.searcher()

    def _hits(self, query: Query, limit: int) -> list[Hit]:
        searcher = self._searcher()
        stored = ((searcher.doc(at), score) for score, at in searcher.search(query, limit, count=False).hits)
        return [
            Hit(doc["source"][0], doc["part"][0], Passage(**orjson.loads(doc["record"][0])), score)
            for doc, score in stored
        ]

    def _files(self, index: tantivy.Index) -> dict[str, _File]:
        searcher = index.searcher()
        found = searcher.search(self._term("part", 0), max(searcher.doc_freq("part", 0), 1), count=False)
        stored = (searcher.doc(address) for _, address in found.hits)
        return {doc["source"][0]: _File(**orjson.loads(doc["record"][0])) for doc in stored}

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
                if entry.name.startswith((".", "~$")) or entry.name in _CLUTTER or name in self._exclude:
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

    def _may_follow(self, link: str) -> bool:
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self.folder) or not target.is_file():
            return False
        # Kubernetes keeps a mounted volume's files in a folder whose name starts with two dots, and links to them.
        parts = target.relative_to(self.folder).parts
        return not any(part.startswith(".") and not part.startswith("..") for part in parts)

    def _add(self, writer: tantivy.IndexWriter, name: str, stamp: str) -> _File:
        path = self.folder / name
        passages: list[Passage] = []
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise Unreadable(f"it is larger than {MAX_FILE_BYTES // 2**20} MB")
            data = path.read_bytes()
            document = extract(path.suffix.lower(), data)
            passages = document.passages
            file = _File(stamp, hashlib.blake2b(data, digest_size=12).hexdigest(), document.warning)
        except Unreadable as error:
            file = _File(stamp, "", str(error))
        except OSError as error:
            # No stamp, so that the next update tries again.
            file = _File("", "", str(error.strerror).lower())
        records: list[_File | Passage] = [file, *passages]
        title = name.removesuffix(path.suffix)
        for part, record in enumerate(records):
            entry = tantivy.Document()
            entry.add_text("source", name)
            entry.add_unsigned("part", part)
            entry.add_bytes("record", orjson.dumps(record))
            if isinstance(record, Passage):
                entry.add_text("name", title)
                entry.add_text("text", record.text)
            writer.add_document(entry)
        return file
