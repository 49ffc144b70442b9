"""A categorical column is an array of its values. What else there is to know of it travels among its attributes."""

from __future__ import annotations

from typing import NamedTuple

from tensorprep.model.tensors import Array

CATEGORIES = "encoding-categories"
"""The name of the attribute."""


class Categories(NamedTuple):
    values: Array
    ordered: bool = False
