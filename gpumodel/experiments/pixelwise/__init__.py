"""`gpumodel train PICTURES --masks MASKS`, and the same for target pictures."""

DEFAULT_ENCODER = "timm/resnet18.a1_in1k"
