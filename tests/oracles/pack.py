import numpy as np

from oracles.base import INTEGERS, Case, oracle


def pack_lists(documents, method, size):
    """Return the rows as lists of pieces. All the documents are one window."""
    rows = []
    if method == "wrap":
        for rest in documents:
            while rest:
                if not rows or sum(map(len, rows[-1])) == size:
                    rows.append([])
                room = size - sum(map(len, rows[-1]))
                rows[-1].append(rest[:room])
                rest = rest[room:]
        return rows
    pieces = [each[start : start + size] for each in documents for start in range(0, len(each), size)]

    def room(row):
        return size - sum(len(pieces[number]) for number in row)

    for number in sorted(range(len(pieces)), key=lambda number: -len(pieces[number])):
        if fitting := [row for row in rows if room(row) >= len(pieces[number])]:
            min(fitting, key=room).append(number)
        else:
            rows.append([number])
    return [[pieces[number] for number in row] for row in sorted(map(sorted, rows))]


def to_matrices(rows, size, fill, dtype):
    """Return the tokens and their positions."""
    padded = [[*row, [fill] * (size - sum(map(len, row)))] for row in rows]
    pieces = [piece for row in padded for piece in row]
    tokens = np.array([token for piece in pieces for token in piece], dtype)
    positions = np.array([place for piece in pieces for place in range(len(piece))], np.int32)
    return tokens.reshape(-1, size), positions.reshape(-1, size)


@oracle("pack")
def pack(draw):
    values = draw.values(draw.shape((1, 2, 2)), (*INTEGERS, "float32"))
    method, size = draw.one_of("wrap", "best-fit"), draw.one_of(1, 3, 8, 20)
    end, value = draw.one_of((None, None), (None, 9), (8, None), (8, 9))
    rows = pack_lists([each + [end] * bool(end) for each in np.atleast_2d(values).tolist()], method, size)
    arguments = f"in.npz {method} --size {size} --positions at"
    arguments += f" --end {end}" * bool(end) + f" --value {value}" * bool(value)
    if not (end or value) and len(rows) * size > values.size:
        return Case(arguments, {"in": {"x": values}}, None)
    tokens, positions = to_matrices(rows, size, value or end, values.dtype)
    return Case(arguments, {"in": {"x": values}}, {"out": {"x": tokens, "at": positions}})
