"""The index of a corpus, and the tools with which agents search it."""
