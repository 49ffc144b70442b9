"""Decimals that float64 can and cannot hold."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def write_amounts(texts, precision, scale):
    amounts = pa.array([None, *map(Decimal, texts)], pa.decimal128(precision, scale))
    table = pa.table({"amount": amounts, "row": range(len(amounts))})
    pq.write_table(table, "in.parquet")
    return table


@pytest.mark.parametrize(
    ("text", "precision", "scale"),
    [("12345678901234567.01", 20, 2), ("-123456789012.000001", 38, 18), ("9" * 36 + ".99", 38, 2)],
)
def test_digits_that_float64_would_lose_are_refused_unless_untouched(cli, text, precision, scale):
    table = write_amounts(["1.5", text], precision, scale)
    assert "--types" in cli.refuses("convert in.parquet -o out.npz")
    assert "--types" in cli.refuses("take in.parquet --where 'amount > 0' -o out.parquet")
    cli("info in.parquet")
    cli("take in.parquet --where 'row > 0' -o out.parquet")
    assert pq.read_table("out.parquet").equals(table[1:])
    cli("from-table in.parquet --types amount=float64 -o out.npz")
    assert np.load("out.npz")["amount"][1:].tolist() == [1.5, float(text)]


def test_ordinary_amounts_in_a_wide_type_need_no_note(cli):
    texts = ["19.99", "0.333333333333333333", "1234567.123456789012345678", "2500000000000.25", "1e19"]
    write_amounts(texts, 38, 18)
    assert "decimal" not in cli("convert in.parquet -o out.npz").err
    assert np.load("out.npz")["amount"][1:].tolist() == list(map(float, texts))
