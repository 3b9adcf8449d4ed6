"""Lets timm be imported without torchvision. `make bench` copies this into the peers' environment, as torchvision.py.

The real one must be of the very build of torch. timm's nets do not use it: only its data sets and augmentation do.
"""

import sys
from unittest.mock import MagicMock

for part in "datasets", "ops", "transforms", "transforms.functional":
    sys.modules[f"torchvision.{part}"] = MagicMock()
# timm gives this class to isinstance.
sys.modules["torchvision.ops.misc"] = MagicMock(FrozenBatchNorm2d=type("FrozenBatchNorm2d", (), {}))
