"""Says in one message why the GPU tests and benchmark cannot run here, before either has started."""

import sys
from importlib.util import find_spec

PACKAGES = {
    "cuda.bindings": "cuda-bindings",
    "xdist": "pytest-xdist",
    "yaml": "pyyaml",
    **{name: name for name in ("click", "cramjam", "deflate", "h5py", "hypothesis", "isal")},
    **{name: name for name in ("pyarrow", "rich", "scipy", "xxhash")},
}
"""By the module's name. CuPy's absence has a message of its own."""


def is_installed(module: str) -> bool:
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


def main() -> None:
    if missing := " ".join(package for name, package in PACKAGES.items() if not is_installed(name)):
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        sys.exit(
            f"error: this Python lacks {missing}. On a machine with a network, run\n"
            f"    pip download --only-binary :all: --python-version {version} -d wheels {missing}\n"
            "and then add WHEELS=wheels here."
        )
    from tensorprep.backend.cuda import Cuda
    from tensorprep.model.errors import ResourceError

    try:
        print(f"Using {Cuda(0).model}.")
    except ResourceError as error:
        sys.exit(f"error: {error.message}")


if __name__ == "__main__":
    main()
