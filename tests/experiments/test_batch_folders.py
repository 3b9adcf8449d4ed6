from pathlib import Path

import numpy as np

from gpumodel.commands import main


def test_images_with_a_target_for_each_pixel_are_not_mirrored(capsys):
    images = np.random.default_rng(0).integers(0, 256, (20, 6, 6), np.uint8)
    np.save("x.npy", images)
    np.save("pixels.npy", images.reshape(20, -1) / 255)
    np.save("means.npy", images.mean(axis=1) / 255)
    make = ["make-data", "arrays", "--src", "x.npy", "--labels"]
    assert main([*make, "pixels.npy", "--mirror", "--out", "made"]) == 1
    assert "Leave out --mirror" in capsys.readouterr().err
    assert not Path("made").exists()
    assert main([*make, "pixels.npy", "--out", "made"]) == 0
    assert main([*make, "means.npy", "--mirror", "--out", "other"]) == 0
