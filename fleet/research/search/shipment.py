"""How a corpus travels from the machine that read it to the workers: as blobs in the history database.

Each document's text is one blob, and so are its vectors. A manifest lists the files with the keys of those. A key is a
digest of its blob, so a job uploads only what no earlier job has, and a worker fetches only what its index lacks.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from hashlib import blake2b

import orjson

from fleet.core.errors import FleetError
from fleet.event_loop import wait_for
from fleet.research.search.corpus import Corpus
from fleet.research.search.folder import Loaded
from fleet.research.search.index import Kind
from fleet.research.search.records import File, unpacked
from fleet.stores.history.blobs import Blobs

_CHARS_AT_ONCE = 2**23

Fetch = Callable[[Sequence[str]], Mapping[str, bytes]]


def send(corpus: Corpus, blobs: Blobs, job_id: str) -> str:
    """Upload the corpus for a job that is about to be submitted. Gives the key of the manifest."""
    kinds = [Kind.TEXT, Kind.VECTORS] if corpus.semantic else [Kind.TEXT]
    files, keys = corpus.contents.files, {}

    def upload(page: dict[str, bytes]) -> None:
        missing = wait_for(blobs.keep(job_id, list(page)))
        wait_for(blobs.put(job_id, {key: page[key] for key in missing}))

    for names in _pages(corpus.contents.digests, files):
        page: dict[str, bytes] = {}
        for name in names:
            records = [corpus.index.get(kind, name) or b"" for kind in kinds]
            keys[name] = [_key(record) for record in records]
            page.update(zip(keys[name], records, strict=True))
        upload(page)
    manifest = orjson.dumps({"files": list(files.values()), "keys": keys})
    upload({_key(manifest): manifest})
    return _key(manifest)


def receive(corpus: Corpus, manifest_key: str, fetch: Fetch) -> None:
    """Make ``corpus`` what was sent."""

    def fetched(keys: Sequence[str]) -> list[bytes]:
        found = fetch(keys)
        if not found.keys() >= set(keys):
            raise FleetError("The job's documents are not in the history database. Submit the job again.")
        return [found[key] for key in keys]

    manifest = orjson.loads(fetched([manifest_key])[0])
    files = {file["name"]: File(**file) for file in manifest["files"]}

    def records(names: Collection[str], position: int) -> Iterator[tuple[str, bytes]]:
        for page in _pages(names, files):
            yield from zip(page, fetched([manifest["keys"][name][position] for name in page]), strict=True)

    def load(missing: Mapping[str, File]) -> Iterator[Loaded]:
        yield from ((file, None) for file in missing.values() if not file.digest)
        texts = records([name for name, file in missing.items() if file.digest], 0)
        yield from ((files[name], unpacked(text)) for name, text in texts)

    corpus.take(files, load, vectors=lambda names: records(names, 1))


def _key(data: bytes) -> str:
    return f"corpus:{blake2b(data, digest_size=20).hexdigest()}"


def _pages(names: Collection[str], files: Mapping[str, File]) -> Iterator[list[str]]:
    """Runs of names whose text is little enough to hold in memory."""
    page: list[str] = []
    size = 0
    for name in names:
        page.append(name)
        if (size := size + files[name].chars) >= _CHARS_AT_ONCE:
            yield page
            page, size = [], 0
    if page:
        yield page
