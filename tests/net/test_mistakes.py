import pytest

from gpumodel.net import DataSpec, LayerParsingError, Shape
from tests.helpers.net_files import RATES, around, net_from

FC = "type=fc inputs=data outputs=4"
CONV = "type=conv inputs=data filters=2 filterSize=3"
LABELS = "[labels] type=data dataIdx=1"

IN_THE_DEFINITION = {
    "[x] inputs=data": "layers.cfg:4: Layer 'x': type is missing",
    "[x] type=convv inputs=data": "layers.cfg:5: Layer 'x': type 'convv' is unknown; did you mean 'conv'",
    "[x] type=logreg inputs=data": "did you mean 'cost.logreg'",
    "[x] type=cost.svm inputs=data": "type 'cost.svm' .* a fork's own, choose the nearest of cost.bce, cost.crossent",
    "[x] type=relu inputs=data": "use type=neuron with neuron=relu",
    "[x] type=fcdrop inputs=data": "type 'fcdrop' .* use type=fc, and add a layer of type=dropout2",
    "[x] type=maxout inputs=data": "type 'maxout' .* use type=cmpool",
    f"[x] {FC} dropoutProb=0.5": "layers.cfg:8: Layer 'x': 'dropoutProb' .* type=dropout2",
    f"[x] {FC} dropout=0.5": "'dropout' here is a fork's spelling",
    f"[x] {FC} [DEFAULT] dropRate=0.5": "'dropRate' here is a fork's spelling",
    f"[x] {FC} neuron=dropout[0.5]": "fork .* type=dropout2",
    f"[x] {FC} neuron=tanh": r"layers.cfg:8: Layer 'x': neuron is 'tanh'; write tanh\[a,b\]",
    f"[x] {FC} neuron=rellu": "did you mean 'relu'",
    f"[x] {FC} neuron=drelu[0]": "a must not be 0",
    f"[x] {FC} initW=nan": "initW is 'nan'; give a number",
    f"[x] {FC} initW=0,01": r"one item for each input \(1\), not 2, and write decimals with a point",
    f"[x] {FC} initWFunc=f": "give module.function",
    f"[x] {FC} gpu=0,0": "names a GPU twice",
    "[x] type=fc inputs=data outputs=0": "outputs is '0'; give a whole number, at least 1",
    "[x] type=fc inputs=data output=4": "outputs is missing; .* respell 'output'",
    "[x] type=fc inputs=data, outputs=4": "remove the spare comma",
    "[x] type=softmax inputs=Data": "layers.cfg:6: Layer 'x': its input 'Data' is no layer; did you mean 'data'",
    "[x] type=softmax inputs=y [y] type=softmax inputs=data": "'y' is defined later, at .*layers.cfg:7; move it above",
    "[x] type=eltsum inputs=data,z [y] type=softmax inputs=x [z] type=softmax inputs=y": r"cycle \(x, z, y, x:",
    "[x] type=softmax inputs=x": r"cycle \(x, x:",
    "[x] type=cost.sum2 inputs=data": "'x' is a cost, which has no output",
    f"[spare] {FC} neuron=relu [x] {FC}": "layers.cfg:4: Layer 'spare': nothing reads it",
    "[x] type=softmax inputs=data,data": "has 2 inputs; type softmax takes 1",
    "[x] type=eltmax inputs=data": "has 1 input; type eltmax takes 2 or more",
    f"[y] {FC} [x] type=eltsum inputs=data,y": "'data' has 192 outputs and 'y' 4",
    "[x] type=eltsum inputs=data,data coeffs=1": r"one item for each input \(2\)",
    "[x] type=data dataIdx=7": "the data has no matrix 7",
    "[x] type=data dataIdx=2 start=3 end=6": "keep start < end <= 5",
    "[x] type=sfc inputs=data outputs=2 parts=5": "parts=5 does not divide the 192 outputs",
    "[x] type=sum inputs=data stride=5": "stride=5 does not divide 192",
    f"[x] {CONV} channels=4": "layers.cfg:9: .* no square image of 4 channels; it has 3",
    f"[x] {CONV} groups=2": "groups=2 does not divide 3 channels",
    f"[x] {CONV} groups=2 randSparse=1 filterChannels=1": "channels must divide groups",
    "[x] type=conv inputs=data filters=2 filterSize=9": "use at most 8, or more padding",
    "[x] type=conv inputs=data,data filters=2 filterSize=3,5": "2 filters of 6x6 outputs, but 'data' gives 2 .* 4x4",
    "[v] type=data dataIdx=2 [x] type=href inputs=v": r"the shape of 'v' \(5 values\) is not known; set channels",
    "[x] type=pool inputs=data pool=min sizeX=2 stride=2": "give max or avg or maxabs",
    "[x] type=pool inputs=data pool=max sizeX=2 stride=2 outputsX=5": "set outputsX=4",
    "[x] type=pool inputs=data pool=max sizeX=2 stride=2 start=-2": "first window outside the input; use -1 to 7",
    "[x] type=cmpool inputs=data pool=max size=2 stride=1 outputs=1": "reach 2 of 3 channels",
    "[x] type=blur inputs=data filterSize=4 stdev=1": "use 3 or 5",
    "[x] type=crop inputs=data startX=0 startY=5 sizeX=4": r"startY \+ sizeX is 9",
    "[x] type=resize inputs=data scale=9": "leaves nothing",
    "[x] type=rscale inputs=data maxScale=2 tgtSize=3": "use 4 to 8",
    f"[c] {CONV} [p] type=href inputs=c [x] type=rscale inputs=p maxScale=2": "a layer below it learns",
    f"[x] {FC} weightSource=y": "weightSource 'y' is no earlier fc layer",
    f"[x] {FC} weightSource=x": "is no earlier matrix",
    f"[y] {CONV} [x] {FC} weightSource=y": "has type conv",
    f"[y] {FC} [x] type=fc inputs=y outputs=4 weightSource=y": r"has shape \(192, 4\); input 0 needs \(4, 4\)",
    f"[y] {FC} gpu=0,1 [x] {FC} gpu=0 weightSource=y": "has 2 replicas, not 1",
    f"[y] {FC} gpu=0,1,2 [x] type=softmax inputs=y gpu=0,1": "has 2 replicas, but an input has 3",
    f"{LABELS} [x] {FC} [c] type=cost.logreg inputs=x,labels": "list the labels first",
    f"{LABELS} [x] {FC} [c] type=cost.crossent inputs=labels,x": "class numbers go to cost.logreg",
    f"[x] {FC} [c] type=cost.sum2 inputs=x children=cost": "its child 'cost' is no earlier cost.sum2",
    f"[x] {FC} [a] type=cost.dce inputs=x,x [b] type=cost.dce inputs=x,x children=a": "remove children",
}
IN_THE_PARAMETERS = {
    "[X] epsW=1": r"params.cfg: Layer 'x': epsW is missing; add a section \[x\] that sets it, or rename \[X\]",
    '[x] epsW="1"': "write it without quotes",
    "[x] epsW=1": "params.cfg:1: Layer 'x': momW is missing",
    f"{RATES} [x] epsW=-1": "params.cfg:8: Layer 'x': epsW is '-1'; give a number, at least 0, or a schedule",
    f"{RATES} [x] epsW=exp[base=1]": r"write exp\[base=..;tgtFactor=..\]",
    f"{RATES} [x] epsW=exp[base=1,tgtFactor=2]": r"write exp\[base=..;tgtFactor=..\]",
    f"{RATES} [x] epsB=exp[base=1;tgtFactor=0]": "tgtFactor must be a number above 0",
    f"{RATES} [x] epsB=step[base=1]": "no schedule has that name",
    f"{RATES} [x] wcNormMin=2 wcNormMax=1": "is above wcNormMax",
    f"{RATES} [x] dropoutProb=0.5": "params.cfg:8: .* fork's spelling",
    f"{RATES} [x] dropout=2": "give a number from 0 to 1",
}


@pytest.mark.parametrize(("layers", "message"), IN_THE_DEFINITION.items())
def test_in_the_definition(layers, message):
    with pytest.raises(LayerParsingError, match=message):
        net_from(around(layers))


@pytest.mark.parametrize(("parameters", "message"), IN_THE_PARAMETERS.items())
def test_in_the_parameters(parameters, message):
    with pytest.raises(LayerParsingError, match=message):
        net_from(around(f"[x] {CONV}"), parameters)


def test_a_key_in_the_wrong_file_is_pointed_at():
    with pytest.raises(LayerParsingError, match=r"epsW is missing; move it here from .*layers.cfg:8"):
        net_from(around(f"[x] {FC} epsW=1"), "[x]")


def test_the_classifier_must_cover_the_classes():
    definition = f"[data] type=data dataIdx=0 {LABELS} [x] {FC} [p] type=softmax inputs=x"
    definition += " [c] type=cost.logreg inputs=labels,p"
    with pytest.raises(LayerParsingError, match="'p' has 4 outputs, but the data has 10 classes; give it 10"):
        net_from(definition, data=DataSpec({0: 6, 1: 1}, classes=10))
    (note,) = net_from(definition, data=DataSpec({0: 6, 1: 1}, classes=3)).notes
    assert note.endswith("'p' has 4 outputs, but the data has 3 classes")
    with pytest.raises(LayerParsingError, match="topk=5 is above the 4 classes"):
        net_from(definition, f"{RATES} [c] topk=5")


def test_rscale_needs_a_square():
    with pytest.raises(LayerParsingError, match="'data' is 4x6; crop it"):
        net_from(around("[x] type=rscale inputs=data maxScale=2"), data=DataSpec({0: 24}, {0: Shape(1, 4, 6)}))
