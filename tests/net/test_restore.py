import json

import numpy as np
import pytest

from gpumodel.net import DataSpec, LayerParsingError, parameter_changes, restore_net
from tests.helpers.cases import CASES, busy_state
from tests.helpers.net_files import RATES, around, net_from, write_files
from tests.helpers.numpy_builder import forward

FC = around("[x] type=fc inputs=data outputs=4 neuron=relu")


def stored(net):
    return json.loads(json.dumps(net.describe(), sort_keys=True))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_description_gives_the_same_net(case):
    net = case.net()
    restored, state = restore_net(stored(net)), busy_state(net)
    assert restored.describe() == net.describe()
    np.testing.assert_equal(forward(restored, state, case.matrices()), forward(net, state, case.matrices()))
    assert parameter_changes(net, restored) == []


def test_an_edited_parameter_file_applies_and_each_change_is_listed(tmp_path):
    old = net_from(FC, f"{RATES} [x] wc=0.5")
    _, edited = write_files(tmp_path, "", f"{RATES} [x] epsW=1e-1 epsB=0.02 [x_neuron] dropout=0.25")
    assert list(map(str, parameter_changes(old, restore_net(stored(old), edited)))) == [
        "Layer 'x' wc: 0.5 -> 0.0",
        "Layer 'x' epsB: 0.2 -> 0.02",
        "Layer 'x_neuron' dropout: 0.0 -> 0.25",
    ]


def test_a_longer_run_moves_a_scheduled_rate():
    net = net_from(FC, f"{RATES} [x] epsW=exp[base=16;tgtFactor=16]")
    assert list(map(str, parameter_changes(net, net, 0.5, 0.25))) == [
        "Layer 'x' epsW at this point of its schedule: 4 -> 8"
    ]


def test_the_definitions_coefficients_serve_when_the_parameter_file_is_silent(tmp_path):
    net = net_from(around("[x] type=eltsum inputs=data,data coeffs=1,-1"), f"{RATES} [x] coeffs=2,3")
    assert restore_net(stored(net)).layers["x"].coefficients == (2, 3)
    assert restore_net(stored(net), write_files(tmp_path, "")[1]).layers["x"].coefficients == (1, -1)


def test_the_data_must_fit():
    description = stored(net_from(FC))
    assert restore_net(description, data=DataSpec({0: 192})).notes == []
    with pytest.raises(LayerParsingError, match="trained on 192 values per case in matrix 0, but this data has 300"):
        restore_net(description, data=DataSpec({0: 300}))
    sliced = restore_net(stored(net_from(FC.replace("dataIdx=0", "dataIdx=0 end=9"))), data=DataSpec({0: 300}))
    assert (sliced.matrices, len(sliced.notes)) == ({0: 300}, 1)


@pytest.mark.parametrize(
    ("damage", "message"), [({"version": 3}, "has format 3, .* upgrade"), ({"definition": 3}, "is damaged")]
)
def test_a_foreign_description_is_refused(damage, message):
    with pytest.raises(LayerParsingError, match=f"run/1.1: .*{message}"):
        restore_net(stored(net_from(FC)) | damage, source="run/1.1")
