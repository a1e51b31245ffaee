"""The files of a corpus on disk: which there are, and the text of each."""

import hashlib
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from fleet.research.documents.document import Document, Unreadable
from fleet.research.documents.pdf import ocr
from fleet.research.documents.readers import VERSION, extract
from fleet.research.documents.text import clean, is_clutter
from fleet.research.search.records import File

MAX_FILE_BYTES = 200 * 2**20
_MOST_PROCESSES = 8
_WORTH_PROCESSES = 2**20  # bytes of PDF

Loaded = tuple[File, Document | None]


class Folder:
    def __init__(self, path: Path, exclude: Sequence[str] = ()) -> None:
        self.path = path.resolve()
        self._exclude = [pattern.removeprefix("./").rstrip("/") for pattern in exclude]

    def excludes(self, name: str) -> bool:
        """Whether a pattern matches the path, a folder above it, or the last part of either."""
        if not self._exclude:
            return False
        paths = [path for path in (PurePosixPath(name), *PurePosixPath(name).parents) if path.name]
        names = {text for path in paths for text in (str(path), f"/{path}", path.name)}
        patterns = {*self._exclude, *(pattern.removeprefix("**/") for pattern in self._exclude)}
        return name in patterns or any(fnmatchcase(text, pattern) for text in names for pattern in patterns)

    def scan(self) -> dict[str, File]:
        """Each visible file, with only its size and stamp, or with the reason why it will not be opened."""
        files, folders, reader = {}, [(str(self.path), "")], f"{VERSION}{'+ocr' * ocr.available()}"
        while folders:
            folder, prefix = folders.pop()
            try:
                entries = list(os.scandir(folder))
            except OSError as error:
                files[prefix or "."] = File(prefix or ".", problem=str(error.strerror).lower())
                continue
            for entry in entries:
                name = prefix + entry.name
                if is_clutter(entry.name) or self.excludes(name):
                    continue
                if not name.isprintable() and clean(name) != name.replace("\xa0", " "):
                    files[ascii(name)] = File(ascii(name), problem="its name is not printable text; rename it")
                elif entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, f"{name}/"))
                elif entry.is_symlink() and not self._may_follow(entry.path):
                    problem = "it links to a folder, a hidden file or somewhere outside the corpus"
                    files[name] = File(name, problem=problem)
                elif entry.is_file():
                    stat = entry.stat()
                    stamp = f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{reader}"
                    files[name] = File(name, size=stat.st_size, stamp=stamp)
        return dict(sorted(files.items()))

    def load(self, files: Mapping[str, File]) -> Iterator[Loaded]:
        """Reads the files, PDFs in several processes if there are enough of them."""
        slow = [file for name, file in files.items() if name.lower().endswith(".pdf")]
        if len(slow) < 2 or sum(file.size for file in slow) < _WORTH_PROCESSES:
            slow = []
        yield from (_load(self.path, files[name]) for name in sorted(files.keys() - {file.name for file in slow}))
        yield from self._in_processes(deque(slow), min(os.cpu_count() or 1, _MOST_PROCESSES))

    def _in_processes(self, waiting: deque[File], count: int) -> Iterator[Loaded]:
        while waiting:
            running: deque[tuple[File, Future[Loaded]]] = deque()
            context = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(count, context, signal.signal, (signal.SIGINT, signal.SIG_DFL)) as pool:
                try:
                    while waiting or running:
                        while waiting and len(running) < 2 * count - 1:
                            running.append((waiting[0], pool.submit(_load, self.path, waiting[0])))
                            waiting.popleft()
                        yield running[0][1].result()
                        running.popleft()
                except BrokenProcessPool:
                    if count == 1:
                        yield from ((File(file.name, problem="reading it crashed"), None) for file, _ in running)
                    else:  # One at a time, to learn which file did it.
                        yield from self._in_processes(deque(file for file, _ in running), 1)

    def _may_follow(self, link: str) -> bool:
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self.path) or not target.is_file():
            return False
        # Kubernetes keeps a mounted volume's files in a folder whose name starts with two dots, and links to them.
        parts = target.relative_to(self.path).parts
        return not any(part.startswith(".") and not part.startswith("..") for part in parts)


def _load(folder: Path, file: File) -> Loaded:
    path = folder / file.name
    try:
        if file.size > MAX_FILE_BYTES:
            raise Unreadable(f"it is larger than {MAX_FILE_BYTES // 2**20} MB")
        data = path.read_bytes()
        document = extract(file.name, data)
        day = document.date or date.fromtimestamp(path.stat().st_mtime).isoformat()
    except Unreadable as error:
        return File(file.name, size=file.size, problem=str(error), stamp=file.stamp), None
    except OSError as error:
        # No stamp, so that the next update tries again.
        return File(file.name, size=file.size, problem=str(error.strerror).lower()), None
    # What OCR adds makes it another document, whose answers must be asked again.
    content = hashlib.blake2b(data, digest_size=12, person=b"ocr" * document.recognised).hexdigest()
    problem = "; ".join(document.problems[:5]) + f"; and {len(document.problems) - 5} more" * (
        len(document.problems) > 5
    )
    return File(
        file.name, content, day, len(data), len(document.text), len(document.parts), problem, file.stamp
    ), document
