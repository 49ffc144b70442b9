# Copy this and nightly.yaml beside the sample data, and run `make -j`.
.DELETE_ON_ERROR:
.PHONY: all check

all: build/ratings.csr.npz build/adjacency.csr.npz build/nightly.done

# One command for each file. An output is whole or absent, so Make never trusts half of one.
build/%.csr.npz: %.npz
	tensorprep to-csr $< -o $@

# A whole pipeline. The depfile tells Make what it read, and tensorprep redoes only the stale tasks.
build/%.done: %.yaml
	tensorprep run $< --report build/$*.json --depfile build/$*.d --depfile-target $@
	touch $@

check:
	tensorprep run nightly.yaml --check

-include $(wildcard build/*.d)
