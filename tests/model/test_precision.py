"""Which precision a run takes."""

import pytest

from gpumodel.inference.hardware import choose_precision
from tests.helpers.running import NEW_RUN, make

CPU, BF16_CPU, T4, A100 = ["fp32"], ["fp32", "bf16"], ["fp32", "fp16"], ["fp32", "tf32", "bf16", "fp16"]


@pytest.mark.parametrize(
    ("asked", "device", "earlier", "is_8bit", "expected"),
    [
        ("auto", BF16_CPU, "", True, "bf16"),
        ("auto", BF16_CPU, "", False, "fp32"),
        ("auto", CPU, "", True, "fp32"),
        ("auto", T4, "", True, "fp16"),
        ("auto", T4, "", False, "fp32"),
        ("auto", A100, "", True, "bf16"),
        ("auto", A100, "", False, "tf32"),
        ("auto", BF16_CPU, "fp32", True, "fp32"),
        ("auto", BF16_CPU, "bf16", False, "bf16"),
        ("auto", CPU, "bf16", True, "fp32"),
        ("auto", T4, "bf16", True, "fp16"),
        ("auto", A100, "fp32", False, "fp32"),
        ("auto", A100, "fp16", True, "fp16"),
        ("auto", BF16_CPU, "fp16", False, "fp32"),
        ("auto", BF16_CPU, "tf32", True, "fp32"),
        ("fp32", A100, "bf16", True, "fp32"),
        ("bf16", CPU, "fp32", False, "bf16"),
        ("fp16", A100, "", False, "fp16"),
        ("fp16", BF16_CPU, "fp16", True, "fp32"),
        ("tf32", T4, "", True, "fp32"),
    ],
)
def test_the_rule_for_the_precision(asked, device, earlier, is_8bit, expected):
    assert choose_precision(asked, device, earlier, lambda: is_8bit).name == expected


def test_a_gradient_check_is_in_fp32():
    assert make(f"{NEW_RUN} --precision bf16 --check-grads").engine_precision == "fp32"
