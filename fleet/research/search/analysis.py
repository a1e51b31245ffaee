"""Turns text into search terms, in the text's own language.

A passage is stemmed in one language. A query is too short to tell, so it is stemmed in each that the corpus has, which
also means that a passage whose language was mistaken is still found.
"""

import re
import unicodedata
from collections import Counter
from functools import cache, lru_cache, reduce
from itertools import chain

from tantivy import Filter, PreTokenizedString, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from fleet.research.documents.text import clean

ENGLISH = "english"
_OWN_STOPWORDS = {
    ENGLISH: "a an and are as at be been by can could did do does for from had has have how i if in into is it its "
    "many much of on or our s should that the their there these this to was we were what when where which who whom "
    "why will with would you your",
    "romanian": "și şi în cu pe din pentru este sunt care să că la de nu un o ce cum când unde",
    "turkish": "ve bir bu için ile olarak olan da de veya gibi daha çok ne hangi kaç nedir mi",
}
LANGUAGES = (*_OWN_STOPWORDS, "german", "french", "spanish", "italian", "portuguese", "dutch", "swedish", "norwegian")
LANGUAGES += ("danish", "finnish", "hungarian")
# Each of these stemmers leaves other scripts alone, so all of them can run on any text.
_OTHER_SCRIPTS = ("russian", "arabic", "greek", "tamil")
_ARABIC_STOPWORDS = "في من على إلى الى عن أن ان ما ماذا متى أين كيف كم هل هو هي التي الذي كان كانت مع أو هذا هذه"
# Chinese, Japanese and Korean: each character is a term, and neighbours score as phrases.
_IDEOGRAPHS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}"
# Thai, Lao, Burmese and Khmer have letters but no spaces, so every three letters in a row are a term.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{4,}")
_HYPHENATED = re.compile(r"(?<![^\W\d])([^\W\d]+)-\n?([^\W\d]+)")
_LONG_WORD = re.compile("[a-z\u00df-\u052f\u0620-\u064a]{4,}")
_NOT_ENGLISH = re.compile("[\u00df-\u052f\u0620-\u064a]")
_BEYOND_LATIN = re.compile("[^\x00-\u024f\u2000-\u2bff]")
_SAMPLE_CHARS = 400


def language_of(text: str, usual: str = ENGLISH, least: int = 3) -> str:
    """The language with the most stop words at the start of ``text``, if it has ``least``; otherwise ``usual``."""
    votes = Counter(chain.from_iterable(map(_stopword_in, text[:_SAMPLE_CHARS].lower().split())))
    best = max(votes, key=votes.__getitem__, default=usual)
    return best if votes[best] >= least and votes[best] > votes[usual] else usual


def default_analyzer() -> TextAnalyzer:
    return _stemmer(ENGLISH, False)


def tokens(text: str, language: str) -> PreTokenizedString | str:
    """A passage as it is indexed. What the default analyzer can take is left to it, on the index's own thread."""
    text = _normal(text)
    if "-" in text:  # "e-mail" is found by "email" too, and so is a word that a line's end broke.
        pairs = (pair for word in text.replace("-\n", "-").split() if "-" in word for pair in _HYPHENATED.findall(word))
        text = " ".join([text, *map("".join, pairs)])
    other_scripts = not text.isascii() and bool(_BEYOND_LATIN.search(text))
    return _stemmer(language, other_scripts).pre_tokenize(text) if other_scripts or language != ENGLISH else text


def query_terms(text: str, languages: tuple[str, ...]) -> list[frozenset[str]]:
    """For each telling word of a query, its stems in the languages of the corpus."""
    text = _normal(clean(text))
    words = _words(not text.isascii()).analyze(text)
    votes = Counter(chain.from_iterable(map(_stopword_in, words)))
    own = max([ENGLISH, *sorted(languages)], key=votes.__getitem__)
    words = [*(word for word in words if _stems(word, (own,))), *map("".join, _HYPHENATED.findall(text))]
    return [stems for word in words if (stems := _stems(word, languages))]


@lru_cache(maxsize=20_000)
def _stems(word: str, languages: tuple[str, ...]) -> frozenset[str]:
    return frozenset(stem for language in languages for stem in _stemmer(language, True).analyze(word))


def fragments(text: str) -> list[str]:
    """Every four letters in a row of each long word, by which a word is found in a compound or another form."""
    words = _LONG_WORD.findall(_normal(text).casefold())
    return [word[at : at + 4] for word in words for at in range(len(word) - 3)]


def needs_fragments(text: str, language: str) -> bool:
    """Stems are enough for English. What is taken for English but has many other letters is not English."""
    return language != ENGLISH or (not text.isascii() and len(_NOT_ENGLISH.findall(text)) * 50 > len(text))


def terms(text: str) -> list[str]:
    """The words of English ``text`` as the index knows them."""
    return _stemmer(ENGLISH, not text.isascii()).analyze(_normal(clean(text)))


def _normal(text: str) -> str:
    if text.isascii():
        return text
    # Full-width letters, Arabic's joined forms, Turkish İ, and the Russian ё that is mostly typed without its dots.
    text = unicodedata.normalize("NFKC", text).replace("İ", "i").replace("ё", "\u0435")
    return _UNSPACED.sub(lambda run: f" {' '.join(run[0][at : at + 3] for at in range(len(run[0]) - 2))} ", text)


def _splitter(other_scripts: bool) -> TextAnalyzerBuilder:
    """On Latin text the two tokenizers agree, and the simple one is several times as fast."""
    pattern = rf"[{_IDEOGRAPHS}]|[\p{{L}}\p{{M}}\p{{N}}--{_IDEOGRAPHS}]+"
    words = Tokenizer.regex(pattern) if other_scripts else Tokenizer.simple()
    return TextAnalyzerBuilder(words).filter(Filter.remove_long(80)).filter(Filter.lowercase())


@cache
def _words(other_scripts: bool) -> TextAnalyzer:
    return _splitter(other_scripts).build()


def _stopwords(language: str) -> Filter:
    own = _OWN_STOPWORDS.get(language)
    return Filter.custom_stopword(own.split()) if own else Filter.stopword(language)


@cache
def _stemmer(language: str, other_scripts: bool) -> TextAnalyzer:
    steps = [_stopwords(language), Filter.stemmer(language)]
    if other_scripts:
        steps += [Filter.stopword("russian"), Filter.custom_stopword(_ARABIC_STOPWORDS.split())]
        steps += map(Filter.stemmer, _OTHER_SCRIPTS)
    builder = _splitter(other_scripts)
    # The English stemmer knows no accents, so they go first. The others need theirs.
    for step in [Filter.ascii_fold(), *steps] if language == ENGLISH else [*steps, Filter.ascii_fold()]:
        builder = builder.filter(step)
    return builder.build()


@cache
def _stopword_filters() -> dict[str, TextAnalyzer]:
    return {each: TextAnalyzerBuilder(Tokenizer.raw()).filter(_stopwords(each)).build() for each in LANGUAGES}


@cache
def _any_stopword() -> TextAnalyzer:
    return reduce(TextAnalyzerBuilder.filter, map(_stopwords, LANGUAGES), TextAnalyzerBuilder(Tokenizer.raw())).build()


@lru_cache(maxsize=100_000)
def _stopword_in(word: str) -> tuple[str, ...]:
    if len(word) > 6 or not word.isalpha() or _any_stopword().analyze(word):
        return ()
    return tuple(language for language, analyzer in _stopword_filters().items() if not analyzer.analyze(word))
