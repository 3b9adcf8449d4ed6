"""Chooses the tensors that are held in 16 bits."""

from gpumodel.plan.graph import Op, Precision, Tensor, copy_op


def lower_precision(ops: list[Op], half: Precision) -> None:
    """All activations take the type `half`, but those between the last weight layers and the softmaxes and costs."""
    exact: set[Tensor] = set()
    for op in reversed(ops):
        if op.kind in ("softmax", "pixel_softmax", "by_label", "cost"):
            exact.update(op.tensors.values())
        elif not op.kind.startswith("conv") and not exact.isdisjoint(op.writes.values()):
            exact.update(op.reads.values())
    for op in ops:
        # The gradient of a maximum goes to the input that equals it, which a rounded one would not.
        if op.kind == "combine" and op.args["kind"] == "max" and not exact.isdisjoint(op.reads.values()):
            exact.update(op.writes.values())
        for tensor in op.writes.values():
            if tensor.per_case and tensor not in exact:
                tensor.type = half


def match_factors(ops: list[Op], half: Precision) -> list[Op]:
    """Converts the activations that enter a 16-bit product in fp32."""
    converted: dict[Tensor, Tensor] = {}
    result = []
    for op in ops:
        for role, tensor in op.reads.items():
            if op.kind.startswith("conv") and tensor.per_case and tensor.type != half:
                if tensor not in converted:
                    converted[tensor] = Tensor(tensor.size, half)
                    result.append(copy_op(op.layer, tensor, converted[tensor]))
                op.reads[role] = converted[tensor]
        result.append(op)
    return result
