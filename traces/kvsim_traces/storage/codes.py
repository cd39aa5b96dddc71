"""Stands numbers in for the texts of an attribute, so that a stored trace holds none.

A word of the attribute's vocabulary has a fixed code: -1 for the first, -2 for the second. It comes back as that word.
Other texts are numbered from 0 as they first appear, and come back as their numbers.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from kvsim_traces.attributes import ABSENT, Attribute, vocabulary_of
from kvsim_traces.columns import Column


def encode(name: str, attribute: Attribute) -> tuple[Column, list[str]]:
    """Returns each request's code, and the texts that the codes from 0 stand for."""
    texts, vocabulary = Attribute.of(attribute.values(), is_text=True), vocabulary_of(name)
    labels, numbers = texts.labels or (), itertools.count()
    codes = [-1 - vocabulary.index(label) if label in vocabulary else next(numbers) for label in labels]
    column = np.array([*codes, ABSENT])[np.where(texts.column == ABSENT, -1, texts.column)]
    return column, [label for label in labels if label not in vocabulary]


def decode(name: str, codes: Column) -> Attribute:
    numbers = tuple(map(str, range(max(codes.max(), -1) + 1)))
    is_word = (codes < 0) & (codes != ABSENT)
    return Attribute(np.where(is_word, len(numbers) - 1 - codes, codes), numbers + vocabulary_of(name))


def is_code(name: str, codes: Column) -> NDArray[np.bool_]:
    """Tells for each entry whether `encode` can have written it."""
    return np.where(codes < 0, (codes == ABSENT) | (codes >= -len(vocabulary_of(name))), codes < len(codes))
