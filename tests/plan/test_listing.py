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
        ["49", "51%"],
        ["100", "10.0"],
    ]


def test_winograd_is_held_to_the_multiplications_that_it_makes():
    axis = {"size": 3, "count": 8}
    args = {"rows": axis, "columns": axis, "channels": 100, "filters": 100, "local": False}
    args |= {"method": "winograd", "square": 4, "rounds_points": False}
    product = Op("conv", "c", {"x": Tensor(6400), "w": Tensor(90_000, per_case=False)}, {"y": Tensor(6400)}, args)
    plan = Plan([Stage([product])], Spaces(b"", 0, 0), 1000)
    row = list_profile(plan, [("a", 0.0576)], steps=1, cases=1000, limits=Limits(100e9, 100e9)).splitlines()[1].split()
    assert (row[-3], row[-1]) == ("200", "50%")  # 36 products for each 16 outputs, in place of 144
