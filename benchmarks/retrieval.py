"""Measures search: the share of questions whose document is among the first five hits.

usage: python -m benchmarks.retrieval [--semantic] FILE...

Each file is JSON, or JSON packed with xz: {"docs": {id: text}, "qs": [[question, id]]}.
"""

import argparse
import json
import lzma
import os
import tempfile
import time
from pathlib import Path

from fleet.research.search.corpus import Corpus


def recall(file: Path, folder: Path, semantic: bool) -> str:
    data = json.loads(lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes())
    names = {key: f"{number}.txt" for number, key in enumerate(data["docs"])}  # so that no name gives a hint
    for key, text in data["docs"].items():
        (folder / names[key]).write_text(text, "utf-8")
    corpus, began = Corpus(folder, semantic=semantic), time.process_time()
    corpus.update()
    seconds = time.process_time() - began
    found = sum(names[key] in {hit.source for hit in corpus.search(question)} for question, key in data["qs"])
    return f"{100 * found / len(data['qs']):.1f} of {len(data['qs'])} questions; indexed in {seconds:.1f} s of CPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--semantic", action="store_true")
    args = parser.parse_args()
    for file in args.files:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
            os.environ["XDG_CACHE_HOME"] = str(Path(folder, ".cache"))
            print(f"{file.name}: {recall(file, Path(folder), args.semantic)}", flush=True)


if __name__ == "__main__":
    main()
