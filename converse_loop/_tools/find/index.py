"""Ranking tool definitions against a query, with BM25F."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ..._messages.parts import Part
from .words import terms_of

_SATURATION, _LENGTH_EFFECT = 1.2, 0.75  # BM25's usual k1 and b.
_WEIGHTS = (2.0, 1.0, 0.5)
"""Of a term in a tool's name, in its description and in its parameters."""


class SearchIndex:
    def __init__(self, specs: Sequence[Part]) -> None:
        self._names = [spec["name"] for spec in specs]
        fields = [[terms_of(text) for text in _fields(spec)] for spec in specs]
        means = [sum(map(len, column)) / len(specs) or 1 for column in zip(*fields, strict=True)]
        self._postings: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for number, its_fields in enumerate(fields):
            counts: dict[str, float] = defaultdict(float)
            for terms, weight, mean in zip(its_fields, _WEIGHTS, means, strict=True):
                each = weight / (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(terms) / mean)
                for term, count in Counter(terms).items():
                    counts[term] += count * each
            for term, total in counts.items():
                self._postings[term].append((number, total / (total + _SATURATION)))

    def ranked(self, query: str) -> list[tuple[str, float]]:
        """The name and the score of each tool that shares a term with the query, the best first."""
        scores: dict[int, float] = defaultdict(float)
        for term in dict.fromkeys(terms_of(query)):
            postings = self._postings.get(term, [])
            rarity = math.log(1 + (len(self._names) - len(postings) + 0.5) / (len(postings) + 0.5))
            for number, strength in postings:
                scores[number] += rarity * strength
        return [(self._names[number], scores[number]) for number in sorted(scores, key=lambda n: (-scores[n], n))]


def _fields(spec: Part) -> tuple[str, str, str]:
    return spec["name"], spec.get("description", ""), " ".join(_texts_in(spec["inputSchema"]["json"]))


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
