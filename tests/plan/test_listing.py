from gpumodel.plan import Plan, list_profile
from gpumodel.plan.graph import Op, Tensor, copy_op
from gpumodel.plan.linear import ONE_PLACE
from gpumodel.plan.listing import Limits
from gpumodel.plan.memory import Spaces
from gpumodel.plan.stages import Stage


def test_an_op_is_held_against_the_nearer_limit():
    reads = {"x": Tensor(1000), "w": Tensor(1000**2, per_case=False)}
    product = Op("conv", "fc", reads, {"y": Tensor(1000)}, {"rows": ONE_PLACE, "columns": ONE_PLACE, "local": False})
    plan = Plan([Stage([product, copy_op("copy", Tensor(1000), Tensor(1000))])], Spaces(b"", 0, 0), 1000)
    table = list_profile(plan, [("a", 0.04), ("b", 0.001)], steps=1, cases=1000, limits=Limits(100e9, 10e9))
    assert [line.split()[-2:] for line in table.splitlines()] == [
        ["of", "limit"],
        ["0.3", "50%"],
        ["8.0", "80%"],
        ["100.0%", "49"],
        ["100", "10.0"],
    ]
