"""The rules and data of a run. Its only I/O is reading the file of an `Image` or a `Document`."""
