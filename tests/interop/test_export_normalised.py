"""An export divides by the standard deviations that its run used."""

from pathlib import Path

import pytest

from tests.helpers.running import CONV, NEW_RUN, PLAIN_NET, run, write_net
from tests.helpers.runtimes import (
    FILES,
    assert_matches,
    each_format,
    engine_features,
    export,
    load,
    require,
    stored_images,
)

pytestmark = pytest.mark.usefixtures("project")


@each_format
def test_stored_images_give_the_engines_predictions(kind, capsys):
    require(kind)
    write_net(PLAIN_NET.replace(CONV, CONV.replace("0.005", "0.2")))
    run(f"{NEW_RUN} --inner-size 5 --normalize 0.4,0.5,0.6/0.2,0.3,0.4 --tta six")
    assert "cuts the centre 5x5 and normalises each channel" in export(f"run --out {FILES[kind]}", capsys)
    assert_matches(load(Path(FILES[kind])).run(images=stored_images())["probs"], engine_features("--load-file run"))
