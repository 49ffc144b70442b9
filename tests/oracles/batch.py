from oracles.base import Table, oracle


@oracle("batch")
def batch(draw):
    table = Table(draw)
    size, epochs, last = draw.one_of(1, 2, 5), draw.one_of(1, 3), draw.one_of("keep", "pad", "discard", "roll-over")
    expected, carried = {}, []
    for epoch in range(epochs):
        rows = carried + list(range(table.length))
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        short = batches.pop() if len(rows) % size else []
        if last == "roll-over":
            carried = short
        elif short and last == "keep":
            batches.append(short)
        elif short and last == "pad":
            batches.append((short + rows * size)[:size])
        expected |= {f"out{epoch}-{i}": batch for i, batch in enumerate(batches)}
    return table.case(f"--size {size} --last {last} --epochs {epochs}", expected, "out{epoch}-{i}")
