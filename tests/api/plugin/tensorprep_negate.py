from tensorprep.extend import NUMBER, ArrayOp, Source, Spec, map_elements, param


class Negate(ArrayOp):
    """Flip the sign of every value."""

    name = "negate"
    group = "Values"
    example = "ratings.npz -o out/ratings.npz"

    times: float = param(NUMBER, "A further factor.", 1, main=True)

    def plan(self, spec: Spec) -> Spec:
        spec.require_numbers()
        return spec

    def run(self, source: Source) -> Source:
        return map_elements(source, source.spec.dtype, lambda values: -self.times * values)
