"""The search index on disk. It holds the list of files, their text and their passages, so one commit changes all.

Any number of processes may use one index. Changes take turns on a lock, and each process goes on searching the
snapshot that it took at the end of its own turn.
"""

import fcntl
import math
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise, product
from pathlib import Path

import orjson
import tantivy
from tantivy import DocAddress, Occur, Query

from fleet.core.errors import FleetError
from fleet.core.records import digest
from fleet.research.documents.document import Document
from fleet.research.search import analysis
from fleet.research.search.records import File, Hit, packed, passage, passage_spans

_FORMAT = 6
_MAX_QUERY_TERMS = 120
_FRAGMENT_WEIGHT = 0.15
_BONUS_WEIGHT = 0.3  # of a word in the file's name, and of two words side by side


class Kind(IntEnum):
    FILE = 0
    TEXT = 1
    VECTORS = 2
    PASSAGE = 3


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("source", stored=True, tokenizer_name="raw", index_option="basic")
    builder.add_text_field("key", tokenizer_name="raw", index_option="basic")  # a record's kind, number and source
    builder.add_unsigned_field("kind", indexed=True)
    builder.add_text_field("language", tokenizer_name="raw", index_option="basic")
    builder.add_text_field("name", tokenizer_name="words", index_option="freq")
    builder.add_text_field("text", tokenizer_name="words")
    builder.add_text_field("fragments", tokenizer_name="whitespace", index_option="freq")
    builder.add_bytes_field("record", stored=True)
    return builder.build()


class Index:
    def __init__(self, identity: str) -> None:
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._directory = cache_home / "fleet" / digest(_FORMAT, identity)
        self._schema = _schema()
        self._writer: tantivy.IndexWriter | None = None

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Takes the turn. What was added is kept even if the turn is interrupted, since reading can take hours."""
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self._directory / "update.lock").open("w")
        except OSError as error:
            raise FleetError(f"The corpus index cannot be written: {error}. Set XDG_CACHE_HOME to a folder.") from None
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                self._index = tantivy.Index(self._schema, str(self._directory))
            except ValueError as error:
                raise FleetError(f"The corpus index is damaged: {error}. Delete {self._directory}.") from None
            self._index.register_tokenizer("words", analysis.default_analyzer())
            self._index.config_reader("manual")
            self._take_snapshot()
            try:
                yield
            finally:
                self.commit()

    def delete(self) -> None:
        """It holds the documents' text."""
        shutil.rmtree(self._directory, ignore_errors=True)

    def commit(self) -> None:
        if self._writer is not None:
            writer, self._writer = self._writer, None
            writer.commit()
            writer.wait_merging_threads()
            self._index.reload()
            self._take_snapshot()

    def _take_snapshot(self) -> None:
        searcher = self._searcher = self._index.searcher()
        self._languages = tuple(each for each in analysis.LANGUAGES if searcher.doc_freq("language", each))
        # Each call of the searcher gives up the GIL, and on a busy worker waits far longer to get it back than it ran.
        self._count = lru_cache(maxsize=50_000)(searcher.doc_freq)
        self._passage = lru_cache(maxsize=500)(lambda *at: orjson.loads(searcher.doc(DocAddress(*at))["record"][0]))

    def remove(self, name: str) -> None:
        self._writing().delete_documents_by_term("source", name)

    def add(self, file: File, document: Document | None) -> None:
        self.remove(file.name)
        if document is not None:
            self.put(Kind.TEXT, file.name, packed(document))
            language = analysis.language_of(document.text)
            title = analysis.tokens(file.name.removesuffix(Path(file.name).suffix), language)
            for number, span in enumerate(passage_spans(document)):
                hit = passage(file.name, document, span)
                entry = self._entry(Kind.PASSAGE, file.name, orjson.dumps(hit), number)
                # Telling the language costs as much as the rest, so plain English is looked at only now and then.
                if number % 4 == 3 or language != analysis.ENGLISH or not hit.text.isascii():
                    language = analysis.language_of(hit.text, language)
                entry.add_text("language", language)
                for field, words in (("name", title), ("text", analysis.tokens(hit.text, language))):
                    if isinstance(words, str):
                        entry.add_text(field, words)
                    else:
                        entry.add_pre_tokenized_text(field, words)
                if analysis.needs_fragments(hit.text, language):
                    entry.add_text("fragments", " ".join(analysis.fragments(hit.text)))
                self._writing().add_document(entry)
        self.put(Kind.FILE, file.name, orjson.dumps(file))  # Last, so that a file that is listed is whole.

    def put(self, kind: Kind, name: str, record: bytes) -> None:
        if kind is Kind.VECTORS:
            self._writing().delete_documents_by_term("key", _key(kind, name))
        self._writing().add_document(self._entry(kind, name, record))

    def get(self, kind: Kind, name: str, number: int = 0) -> bytes | None:
        found = self._searcher.search(self._term("key", _key(kind, name, number)), 1, count=False).hits
        return self._searcher.doc(found[0][1])["record"][0] if found else None

    def each(self, kind: Kind) -> Iterator[tuple[str, bytes]]:
        most = max(self._count("kind", int(kind)), 1)
        found = self._searcher.search(self._term("kind", int(kind)), most, count=False).hits
        return ((doc["source"][0], doc["record"][0]) for doc in (self._searcher.doc(at) for _, at in found))

    def files(self) -> dict[str, File]:
        return {name: File(**orjson.loads(record)) for name, record in self.each(Kind.FILE)}

    def search(self, text: str, limit: int, within: Collection[str] | None, without: Collection[str]) -> list[Hit]:
        """BM25. A score of about 1 means that the passage has every word of the query."""
        words = analysis.query_terms(text, self._languages)[:_MAX_QUERY_TERMS]
        total = self._count("kind", int(Kind.PASSAGE))
        uses = {stem: self._count("text", stem) for stems in words for stem in stems}
        counts = {stems: max(map(uses.__getitem__, stems)) for stems in words}
        # In a large corpus, a word that is everywhere costs most of a search's time and says almost nothing.
        most = total if within is not None else max(total // 5, 5000)
        telling = [stems for stems, count in counts.items() if 0 < count <= most] or list(counts)
        bonuses = [self._any("name", stems) for stems in telling]
        for pair in dict.fromkeys(pair for pair in pairwise(words) if pair[0] in telling and pair[1] in telling):
            forms = product(*(sorted(stem for stem in stems if uses[stem]) for stems in pair))
            bonuses += _best([Query.phrase_query(self._schema, "text", list(form)) for form in forms])
        matches = [self._any("text", stems) for stems in telling]
        for fragment in dict.fromkeys(analysis.fragments(text)[:_MAX_QUERY_TERMS] if words else ()):
            if 0 < self._count("fragments", fragment) <= most:
                matches.append(Query.boost_query(self._term("fragments", fragment), _FRAGMENT_WEIGHT))
        clauses = [(Occur.Must, Query.boolean_query([(Occur.Should, match) for match in matches]))]
        clauses += [(Occur.Should, Query.boost_query(bonus, _BONUS_WEIGHT)) for bonus in bonuses]
        if within is not None:
            clauses.append((Occur.Must, Query.const_score_query(self._sources(within), 0)))
        if without:
            clauses.append((Occur.MustNot, self._sources(without)))
        found = self._searcher.search(Query.boolean_query(clauses), limit, count=False).hits
        full = sum(math.log(1 + (total - count + 0.5) / (count + 0.5)) for count in counts.values())
        return [Hit(**self._passage(at.segment_ord, at.doc) | {"score": score / full}) for score, at in found]

    def _writing(self) -> tantivy.IndexWriter:
        if self._writer is None:
            self._writer = self._index.writer(heap_size=64_000_000, num_threads=1)
        return self._writer

    def _entry(self, kind: Kind, name: str, record: bytes, number: int = 0) -> tantivy.Document:
        entry = tantivy.Document()
        entry.add_text("source", name)
        entry.add_text("key", _key(kind, name, number))
        entry.add_unsigned("kind", kind)
        entry.add_bytes("record", record)
        return entry

    def _term(self, field: str, value: str | int) -> Query:
        return Query.term_query(
            self._schema, field, value, "freq" if field in ("text", "name", "fragments") else "basic"
        )

    def _any(self, field: str, stems: Collection[str]) -> Query:
        return _best([self._term(field, stem) for stem in sorted(stems)])[0]

    def _sources(self, names: Collection[str]) -> Query:
        return Query.term_set_query(self._schema, "source", list(names))


def _key(kind: Kind, name: str, number: int = 0) -> str:
    return f"{kind:d}:{number}:{name}"


def _best(queries: Sequence[Query]) -> list[Query]:
    """One query that scores as the best of these, or none."""
    return [Query.disjunction_max_query(list(queries))] if len(queries) > 1 else list(queries)
