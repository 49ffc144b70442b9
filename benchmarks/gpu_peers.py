"""The GPU jobs as a user of each peer would write them. `python gpu_peers.py PEER JOB FILE` runs one, file to file."""

import sys
from typing import Any

import numpy as np

K, QUERIES_AT_ONCE = 10, 128

COMPONENTS = 16


class Cupyx:
    def __init__(self) -> None:
        import cupy
        import cupyx.scipy.sparse

        self.xp, self.sparse, self.to_host = cupy, cupyx.scipy.sparse, cupy.asnumpy

    def upload(self, file: Any) -> Any:
        if "row" not in file:
            return {name: self.xp.asarray(file[name]) for name in file}
        data, row, col = (self.xp.asarray(file[name]) for name in ("data", "row", "col"))
        return self.sparse.coo_matrix((data, (row, col)), shape=tuple(file["shape"].tolist()))

    def to_csr(self, matrix: Any) -> dict[str, Any]:
        result = matrix.tocsr()
        return {"data": result.data, "indices": result.indices, "indptr": result.indptr}

    def reshape_sparse(self, matrix: Any) -> dict[str, Any]:
        result = matrix.reshape((matrix.shape[0] // 2, matrix.shape[1] * 2))
        return {"data": result.data, "row": result.row, "col": result.col}

    def slice(self, arrays: Any) -> dict[str, Any]:
        return {"x": arrays["x"][::2].copy()}

    def index_copy(self, arrays: Any) -> dict[str, Any]:
        result = arrays["x"].copy()
        result[arrays["index"]] = arrays["new"]
        return {"x": result}

    def neighbors(self, arrays: Any) -> dict[str, Any]:
        rows, queries, found = arrays["x"], arrays["queries"], []
        lengths = (rows * rows).sum(axis=1)
        for start in range(0, len(queries), QUERIES_AT_ONCE):
            some = queries[start : start + QUERIES_AT_ONCE]
            ids = self.xp.argpartition(lengths - 2 * some @ rows.T, K, axis=1)[:, :K]
            found.append(self.xp.sort(self.xp.linalg.norm(rows[ids] - some[:, None], axis=2)))
        return {"x": self.xp.concatenate(found)}

    def five_steps(self, matrix: Any) -> dict[str, Any]:
        result = matrix.reshape((matrix.shape[0] // 2, matrix.shape[1] * 2)).tocsr()
        result.data = self.xp.log1p(result.data)
        sums = self.xp.asarray(result.sum(axis=1)).ravel()
        data = (result.data / sums[result.tocoo().row]).astype(np.float16)
        return {"data": data, "indices": result.indices, "indptr": result.indptr}

    def pca(self, arrays: Any) -> dict[str, Any]:
        centred = arrays["x"] - arrays["x"].mean(axis=0, dtype=np.float64)
        vectors = self.xp.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :COMPONENTS]
        signs = self.xp.sign(vectors.max(axis=0) + vectors.min(axis=0))
        return {"x": (centred @ (vectors * signs)).astype(np.float32)}


class Torch:
    def __init__(self, device: str = "cuda") -> None:
        import torch

        self.torch, self.device = torch, device

    def to_host(self, tensor: Any) -> Any:
        return tensor.cpu().numpy()

    def upload(self, file: Any) -> Any:
        names = ("data", "row", "col") if "row" in file else list(file)
        arrays = {name: self.torch.from_numpy(file[name]).to(self.device) for name in names}
        if "row" not in file:
            return arrays
        coords = self.torch.stack([arrays["row"], arrays["col"]]).long()
        return self.torch.sparse_coo_tensor(coords, arrays["data"], file["shape"].tolist())

    def to_csr(self, matrix: Any) -> dict[str, Any]:
        result = matrix.coalesce().to_sparse_csr()
        return {"data": result.values(), "indices": result.col_indices(), "indptr": result.crow_indices()}

    def reshape_sparse(self, matrix: Any) -> dict[str, Any]:
        """PyTorch cannot reshape a sparse tensor."""
        (row, col), width = matrix._indices(), matrix.shape[1]
        flat = row * width + col
        return {"data": matrix._values(), "row": flat // (2 * width), "col": flat % (2 * width)}

    def slice(self, arrays: Any) -> dict[str, Any]:
        return {"x": arrays["x"][::2].contiguous()}

    def index_copy(self, arrays: Any) -> dict[str, Any]:
        return {"x": arrays["x"].index_copy(0, arrays["index"], arrays["new"])}

    def neighbors(self, arrays: Any) -> dict[str, Any]:
        batches = arrays["queries"].split(QUERIES_AT_ONCE)
        found = [self.torch.cdist(some, arrays["x"]).topk(K, largest=False).values for some in batches]
        return {"x": self.torch.cat(found)}

    def five_steps(self, matrix: Any) -> dict[str, Any]:
        moved, shape = self.reshape_sparse(matrix), (matrix.shape[0] // 2, matrix.shape[1] * 2)
        coords = self.torch.stack([moved["row"], moved["col"]])
        merged = self.torch.sparse_coo_tensor(coords, moved["data"], shape).coalesce()
        logs, rows = merged.values().log1p(), merged.indices()[0]
        sums = logs.new_zeros(shape[0]).index_add_(0, rows, logs)
        return self.to_csr(merged) | {"data": (logs / sums[rows]).half()}

    def pca(self, arrays: Any) -> dict[str, Any]:
        """Exact and in float64, as ours is. `torch.pca_lowrank` is approximate."""
        centred = arrays["x"] - arrays["x"].mean(0, dtype=self.torch.float64)
        vectors = self.torch.linalg.eigh(centred.T @ centred)[1].flip(1)[:, :COMPONENTS]
        signs = (vectors.amax(0) + vectors.amin(0)).sign()
        return {"x": (centred @ (vectors * signs)).float()}


PEERS = {"cupyx": Cupyx, "torch": Torch}


def file_to_file(library: Any, job: str, path: str) -> None:
    with np.load(path) as file:
        result = getattr(library, job)(library.upload(file))
    np.savez("peer.npz", **{name: library.to_host(array) for name, array in result.items()})


if __name__ == "__main__":
    file_to_file(PEERS[sys.argv[1]](), *sys.argv[2:])
