import re

import pytest

from gpumodel.net import LayerParsingError, dialect_of, limits, read_net
from gpumodel.net.ini import read_ini
from tests.helpers.net_files import DATA, RATES, around, ini, net_from, write_files

CLEAN = ini(around("[x] type=fc inputs=data outputs=4 neuron=tanh[1,2]"))


def values(tmp_path, text):
    (tmp_path / "a.cfg").write_text(text)
    file = read_ini(tmp_path / "a.cfg")
    texts = {name: {key: s.text(entry) for key, entry in s.entries.items()} for name, s in file.sections.items()}
    return texts, file.notes


SAVED_OTHERWISE = {
    "bom": b"\xef\xbb\xbf" + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "latin-1 comment": b"# caf\xe9\n" + CLEAN.encode(),
    "no last newline": CLEAN.strip().encode(),
    "blank lines": CLEAN.replace("\n", " \t\n\n").encode(),
    "colons": CLEAN.replace("=", " : ").encode(),
    "indented keys": re.sub(r"(?m)^(?=\w)", "\t", CLEAN).encode(),
    "upper-case keys": re.sub(r"\w+=", lambda match: match[0].upper(), CLEAN).encode(),
    "upper-case words": CLEAN.replace("=fc", "=FC").replace("tanh", "Tanh").encode(),
    "comments": CLEAN.replace("\n", " # one\n; two\nREM three\n  # four\n").encode(),
    "semicolon comments": CLEAN.replace("\n", "\t; why\n").encode(),
    "spaces in a neuron": CLEAN.replace("tanh[1,2]", "tanh [ 1e0 , 2. ]").encode(),
}


@pytest.mark.parametrize("name", SAVED_OTHERWISE)
def test_a_file_saved_otherwise_gives_the_same_net(name):
    net = net_from(SAVED_OTHERWISE[name])
    assert net.describe() == net_from(CLEAN).describe()
    assert net.notes == []


def test_values(tmp_path):
    text = '[a.1] text after\nk=a;b#c\nempty=""\nsplit: x=y\nlong=1,\n  2\nremark=1\n[DEFAULT]\nn=4\n[b]\nk=%(N)s%%\n'
    section = {"k": "a;b#c", "empty": "", "split": "x=y", "long": "1,\n2", "remark": "1"}
    assert values(tmp_path, text) == ({"a.1": section, "b": {"k": "4%"}}, [])


def test_repeats_merge_in_place_and_warn(tmp_path):
    texts, notes = values(tmp_path, "[a]\nk=1\n[b]\n[a]\nK=2\nj=3\n")
    assert list(texts.items()) == [("a", {"k": "2", "j": "3"}), ("b", {})]
    assert "a.cfg:4: Layer 'a': the section repeats that of line 1" in notes[0]
    assert "a.cfg:5: 'K' is also set on line 2" in notes[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "layers.cfg: is UTF-16 .* save it as UTF-8"),
        (b"My net\n" + CLEAN.encode(), "layers.cfg:1: 'My net' stands before any"),
        (b"[a]\ntype data\n", "layers.cfg:2: 'type data' is neither"),
        (b"[a]\ntype=data\n  dataIdx=0\n", "layers.cfg:2: .* an indented line continues"),
        (b"[a]\ntype=data\ndataIdx=0\n  start=1\n", "layers.cfg:3: .*an indented line continues"),
        (b"[a]\ntype=%(kind)s\n", "layers.cfg:2: Layer 'a': type refers to the key 'kind'"),
        (b"[a]\ntype=%(type)s\n", "refers to itself"),
        (b"# nothing\n", "defines no layers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_syntax_is_named(content, message):
    with pytest.raises(LayerParsingError, match=message):
        net_from(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(LayerParsingError, match=r"gone.cfg: cannot be read \(No such file"):
        read_net(tmp_path / "gone.cfg", tmp_path / "gone.cfg", DATA)


@pytest.mark.parametrize(("keys", "dialect"), [("", 1), ("GPU=0", 2), ("[DEFAULT] gpu=0", 2), ("#gpu=0", 1)])
def test_gpu_tells_the_dialect(tmp_path, keys, dialect):
    paths = write_files(tmp_path, around(f"[x] type=fc inputs=data outputs=4 {keys}"))
    assert dialect_of(paths[0]) == read_net(*paths, DATA).dialect == dialect


def test_unknown_keys_warn_with_the_nearest_or_the_right_file():
    layer = "[x] type=conv inputs=data filters=%(width)s filterSize=3 striding=2 wc=1 colour=red width=4 initW=2"
    notes = net_from(around(layer), f"{RATES} typo=1 [x] initW=1 wc=2 [a] [b] [c] [d] [e] [f]").notes
    assert [re.sub(r"^.*/", "", note) for note in notes] == [
        "layers.cfg:9: Layer 'x': 'striding' is ignored; did you mean 'stride'?",
        "layers.cfg:10: Layer 'x': 'wc' is ignored; it belongs in the parameter file",
        "layers.cfg:11: Layer 'x': 'colour' is ignored; this type has no such key",
        "params.cfg:9: Layer 'x': 'initW' is ignored; it belongs in the definition file",
        "params.cfg:7: no layer reads 'typo' of [DEFAULT]",
        "params.cfg: this net has no layers for [a], [b], [c], [d] and 2 more",
    ]


def test_notes_are_capped():
    net = net_from(around("[x] type=softmax inputs=data " + " ".join(f"k{i}=1" for i in range(20_000))))
    assert len(net.notes) == limits.NOTES + 1


BOMB = "[a] type=%(k0)s k9=x " + " ".join(f"k{i}=" + f"%(k{i + 1})s" * 20 for i in range(9)).replace(
    "%(k9)s", "x" * 999
)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (b"#" * (limits.FILE_CHARACTERS + 1), "4,000,000 characters"),
        (" ".join(f"[a{i}]" for i in range(limits.SECTIONS + 1)), "10,000 sections"),
        (BOMB, "8,000,000 characters"),
        (around("[x] type=concat inputs=" + "data," * limits.CONNECTIONS + "data"), "100,000 inputs"),
        (around("[x] type=resize inputs=data scale=1e-6"), "the limit is 268,435,456"),
        (around("[x] type=fc inputs=data outputs=100000000"), "the limit is 2,147,483,647 a matrix"),
        (around("[x] type=fc inputs=data,data,data,data,data outputs=10000000"), "the limit is 8,589,934,592"),
        (around("[x] type=fc inputs=data outputs=99999999999"), "the limit is 2,147,483,647"),
    ],
    ids=["file", "sections", "interpolation", "inputs", "outputs", "matrix", "weights", "integer"],
)
def test_limits(definition, message):
    with pytest.raises(LayerParsingError, match=message):
        net_from(definition)


@pytest.mark.parametrize("section", ["x", "@fc", "DEFAULT"])
def test_a_key_that_stands_only_in_the_wrong_file_is_refused(section):
    layers = around("[x] type=fc inputs=data outputs=4")
    with pytest.raises(LayerParsingError, match=r"layers.cfg:\d+: Layer 'x': 'wc' .* move it to the parameter file"):
        net_from(f"{layers} [{section}] wc=0.1")
    with pytest.raises(LayerParsingError, match=r"params.cfg:\d+: Layer 'x': 'initW' .* to the definition file"):
        net_from(layers, f"{RATES} [{section}] initW=0.1")
