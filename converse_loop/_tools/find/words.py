"""Text in any language as the terms that are searched for, with no dictionary and no model."""

import itertools
import re
import unicodedata

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words, and Korean joins particles to them.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUNS = re.compile(rf"([{_UNSPACED}]+)|([^\W\d_{_UNSPACED}]+|\d+)")
_HUMPS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_STROKES = str.maketrans("đĐłŁøØ\u0131", "dDlLoOi")  # Unicode does not count these as letters with marks.
_STEM_LETTERS = 5
_GRAMMAR = frozenset(
    """a about am an and any are as at be been but by can could did do does for from had has have he her him his how i
    if in into is it its like me my need of on or our please she should so some than that the their them then there
    these they this those to us want was we were what when which who will with would you your""".split()  # noqa: SIM905
)
"""Rare in definitions and common in requests, so they would pass for telling words."""


def terms_of(text: str) -> list[str]:
    """Each word, and its beginning, which stands for its other forms. Without spaces, each character and each pair."""
    terms = []
    for unspaced, word in _RUNS.findall(_without_marks(_HUMPS.sub(" ", text)).casefold()):
        if unspaced:
            terms += [*unspaced, *map("".join, itertools.pairwise(unspaced))]
        elif word not in _GRAMMAR:
            word = _singular(word)
            terms += [word] if word.isdigit() else [word, f"{word[:_STEM_LETTERS]}*"]
    return terms


def _singular(word: str) -> str:
    """The same for an English noun and its plural, as in "city" and "cities", or "movie" and "movies"."""
    word = word.removesuffix("s") if len(word) > 3 else word
    return f"{word[:-2]}y" if len(word) > 4 and word.endswith("ie") else word


def _without_marks(text: str) -> str:
    if text.isascii():
        return text
    letters = (letter for letter in unicodedata.normalize("NFKD", text) if unicodedata.category(letter)[0] != "M")
    return unicodedata.normalize("NFC", "".join(letters)).translate(_STROKES)
