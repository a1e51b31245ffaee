"""`fleet corpus`: what the research agents see of a folder of documents."""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from fleet.cli.terminal import say, show, show_table, status_line
from fleet.core.errors import FleetError
from fleet.core.text import counted, one_line
from fleet.research.documents.text import suggestion
from fleet.research.search.corpus import Corpus, File


def corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = """fleet corpus list DIR                 each file, and whether it was read in full
       fleet corpus show DIR FILE            its text, as the agents get it
       fleet corpus search DIR QUERY...      the hits that the agents would get; "-" reads one query a line"""
    parser.add_argument("action", choices=["list", "show", "search"], help=argparse.SUPPRESS)
    parser.add_argument("folder", type=Path, metavar="DIR", help=argparse.SUPPRESS)
    parser.add_argument("words", nargs="*", metavar="QUERY", help=argparse.SUPPRESS)
    parser.add_argument("--semantic", action="store_true", help="search by meaning too, and across languages")
    parser.add_argument("--exclude", action="append", default=[], metavar="PATTERN", help="leave these files out")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each file or query")


def corpus(args: argparse.Namespace) -> int:
    if not args.folder.is_dir():
        raise FleetError(f"{args.folder} is not a folder.")
    if not {"list": not args.words, "show": len(args.words) == 1, "search": bool(args.words)}[args.action]:
        raise FleetError(
            "Write `fleet corpus list DIR`, `fleet corpus show DIR FILE` or `fleet corpus search DIR QUERY`."
        )
    documents = Corpus(args.folder, args.exclude, args.semantic)
    with status_line() as update:
        documents.update(lambda done, total: update(done, total, f"Indexing {done + 1:,} of {total:,} files"))
    {"list": _list, "show": _show, "search": _search}[args.action](documents, args)
    return 0


def _status(file: File) -> str:
    return "unread" if not file.digest else "partly read" if file.problem else "read"


def _list(documents: Corpus, args: argparse.Namespace) -> None:
    files = documents.contents.files.values()
    if args.json:
        for file in files:
            facts = {"date": file.date, "size": file.size, "chars": file.chars, "problem": file.problem}
            print(json.dumps({"source": file.name, "status": _status(file), **facts}))
        return
    rows = [
        [file.name, file.date, f"{file.chars:,}", _status(file) + f": {file.problem}" * bool(file.problem)]
        for file in files
    ]
    show_table([["FILE", "DATE", "CHARACTERS", "STATUS"], *rows], right=[2])
    say(f"{counted(len(files), 'file')}, {len(files) - len(documents.contents.problems):,} read in full.")


def _show(documents: Corpus, args: argparse.Namespace) -> None:
    files, name = documents.contents.files, args.words[0].removeprefix("./")
    if name not in files and (path := Path(name).resolve()).is_relative_to(documents.folder):
        name = str(path.relative_to(documents.folder))  # as the shell completes it
    if name not in files:
        raise FleetError(f"The corpus has no file {name!r}.{suggestion(name, files)}")
    if (document := documents.document(name)) is None:
        raise FleetError(f"{name} is unread: {files[name].problem}.")
    if args.json:
        print(json.dumps({"source": name, **asdict(document), "date": files[name].date}))
        return
    say(f"{name}, {files[name].date}: {document.place(0, len(document.text))}")
    show(document.text.removesuffix("\n"))
    for problem in document.problems:
        say(f"Not read in full: {problem}.")


def _queries(words: list[str]) -> Iterator[str]:
    for word in words:
        yield from (line.rstrip("\r\n") for line in sys.stdin if line.strip()) if word == "-" else [word]


def _search(documents: Corpus, args: argparse.Namespace) -> None:
    files = documents.contents.files
    for query in _queries(args.words):
        hits = documents.search(query)
        if args.json:
            shown = [
                {"source": hit.source, "date": files[hit.source].date, "place": hit.place, "text": hit.text}
                | ({"columns": hit.header} if hit.header else {})
                for hit in hits
            ]
            print(json.dumps({"query": query, "hits": shown}), flush=True)
            continue
        show(f"{one_line(query)}: {counted(len(hits), 'hit')}\n")
        for rank, hit in enumerate(hits, 1):
            lines = "".join(f"   {line}".rstrip() + "\n" for line in hit.text.strip().split("\n"))
            show(f"{rank}. {hit.source}, {hit.place} ({files[hit.source].date})\n{lines}")
    if unread := len(documents.contents.problems):
        say(f"{counted(unread, 'file')} could not be read in full. `fleet corpus list` says why.")
