"""Ranking tool definitions against a query, with BM25F."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from ..._messages.parts import Part
from .words import terms_of

_SATURATION, _LENGTH_EFFECT = 1.2, 0.75  # BM25's usual k1 and b.
_WEIGHTS = (2.0, 1.0, 0.5)
"""Of a term in a tool's name, in its description and in its parameters."""
_SHORTEST_ROOT, _LEAST_LIKENESS = 3, 0.5

_Texts: TypeAlias = tuple[str, str, str]
"""A tool's name, its description, and the words of its parameters."""


class SearchIndex:
    def __init__(self, tools: Sequence[_Texts]) -> None:
        self._names = [name for name, _, _ in tools]
        fields = [[terms_of(text) for text in texts] for texts in tools]
        means = [sum(map(len, column)) / len(tools) or 1 for column in zip(*fields, strict=True)]
        self._strengths: dict[str, dict[int, float]] = defaultdict(dict)  # By term, and then by tool.
        for number, its_fields in enumerate(fields):
            counts: dict[str, float] = defaultdict(float)
            for terms, weight, mean in zip(its_fields, _WEIGHTS, means, strict=True):
                each = weight / (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(terms) / mean)
                for term, count in Counter(terms).items():
                    counts[term] += count * each
            for term, total in counts.items():
                self._strengths[term][number] = total / (total + _SATURATION)
        self._words = list(filter(_may_share_a_root, self._strengths))

    def ranked(self, query: str) -> list[tuple[str, float]]:
        """The name and the score of each tool that has a term of the query or one like it, the best first."""
        scores: dict[int, float] = defaultdict(float)
        for term in dict.fromkeys(terms_of(query)):
            exact = self._strengths.get(term, {})
            for number, score in (self._by_rarity(self._alike(term)) | self._by_rarity(exact)).items():
                scores[number] += score
        return [(self._names[number], scores[number]) for number in sorted(scores, key=lambda n: (-scores[n], n))]

    def _alike(self, term: str) -> dict[int, float]:
        """Strengths by the words that hold this one or that it holds, as compounds and words with affixes do."""
        strengths: dict[int, float] = {}
        if not _may_share_a_root(term):
            return strengths
        for word in [word for word in self._words if term in word or word in term]:
            likeness = math.sqrt(min(len(word), len(term)) / max(len(word), len(term)))
            if likeness >= _LEAST_LIKENESS:
                for number, strength in self._strengths[word].items():
                    strengths[number] = max(strengths.get(number, 0.0), likeness * strength)
        return strengths

    def _by_rarity(self, strengths: dict[int, float]) -> dict[int, float]:
        rarity = math.log(1 + (len(self._names) - len(strengths) + 0.5) / (len(strengths) + 0.5))
        return {number: rarity * strength for number, strength in strengths.items()}


def index_of(specs: Iterable[Part]) -> SearchIndex:
    """Loops with the same tools share one, since a host may make a loop for each request."""
    texts = ((spec["name"], spec.get("description", ""), _texts_in(spec["inputSchema"]["json"])) for spec in specs)
    return _shared_index(tuple((name, description, " ".join(words)) for name, description, words in texts))


_shared_index = lru_cache(8)(SearchIndex)


def _may_share_a_root(term: str) -> bool:
    return len(term) >= _SHORTEST_ROOT and term.isalpha()


def _texts_in(schema: Any) -> Iterator[str]:
    """The names, descriptions and listed values of a schema's parameters, at any depth."""
    if isinstance(schema, list):
        for item in schema:
            yield from _texts_in(item)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword == "properties" and isinstance(value, dict):
                yield from value
                yield from _texts_in(list(value.values()))
            elif keyword in ("description", "enum", "const"):
                yield str(value)
            else:
                yield from _texts_in(value)
