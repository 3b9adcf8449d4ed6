"""Which precision a run takes."""

import pytest

from gpumodel.model.hardware import choose_precision
from tests.model.running import NEW_RUN, make

CPU, BF16_CPU, T4, A100 = ["fp32"], ["fp32", "bf16"], ["fp32", "fp16"], ["fp32", "tf32", "bf16", "fp16"]


@pytest.mark.parametrize(
    ("line", "device", "earlier", "is_8bit", "expected"),
    [
        ("", BF16_CPU, "", True, "bf16"),
        ("", BF16_CPU, "", False, "fp32"),
        ("", CPU, "", True, "fp32"),
        ("", T4, "", True, "fp16"),
        ("", T4, "", False, "fp32"),
        ("", A100, "", True, "bf16"),
        ("", A100, "", False, "tf32"),
        ("", BF16_CPU, "fp32", True, "fp32"),
        ("", BF16_CPU, "bf16", False, "bf16"),
        ("", CPU, "bf16", True, "fp32"),
        ("", T4, "bf16", True, "fp16"),
        ("", A100, "fp32", False, "fp32"),
        ("", A100, "fp16", True, "fp16"),
        ("", BF16_CPU, "fp16", False, "fp32"),
        ("", BF16_CPU, "tf32", True, "fp32"),
        ("--precision fp32", A100, "bf16", True, "fp32"),
        ("--precision bf16", CPU, "fp32", False, "bf16"),
        ("--precision fp16", A100, "", False, "fp16"),
        ("--precision fp16", BF16_CPU, "fp16", True, "fp32"),
        ("--precision tf32", T4, "", True, "fp32"),
        ("--precision bf16 --check-grads", A100, "", True, "fp32"),
    ],
)
def test_the_rule_for_the_precision(line, device, earlier, is_8bit, expected):
    assert choose_precision(make(f"{NEW_RUN} {line}").settings, device, earlier, lambda: is_8bit).name == expected
