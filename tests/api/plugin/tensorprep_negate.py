from tensorprep.extend import NUMBER, ArrayOp, Source, Spec, param, revalued


class Negate(ArrayOp):
    """Flip the sign of every value."""

    name = "negate"
    group = "Values"
    example = "ratings.npz -o out/ratings.npz"

    times: float = param(NUMBER, "A further factor.", 1, main=True)

    def result(self, spec: Spec) -> Spec:
        spec.require_numbers()
        return spec

    def compute(self, source: Source) -> Source:
        return revalued(source, source.spec.dtype, lambda block, _: -self.times * block.data)
