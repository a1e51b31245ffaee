"""One reader for each kind of file. Each has ``read(data, out)``, which adds the text to ``out``."""
