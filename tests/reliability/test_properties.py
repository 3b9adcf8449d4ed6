"""Whatever a command line or a checkpoint holds, ConvNet gives a result or a UserError."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpumodel import ConvNet
from gpumodel.checkpoint.container import CHECKSUM, read_container, write_container
from gpumodel.errors import UserError
from gpumodel.options import OptionException, options_from_json, options_to_json
from tests.helpers.fuzzing import JUNK, TEXTS, containers
from tests.helpers.running import NEW_RUN, run

SEEDED = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
FLAGS = st.sampled_from([option.prefixed_letter for option in ConvNet.get_options_parser().options.values()])
VALUES = TEXTS | st.sampled_from(["nan", "inf", "1e999", "9" * 5000, "1-3", "5m", "a.b=1", "a=[", "~nobody/x", "-1"])


@SEEDED
@given(st.lists(st.tuples(FLAGS, VALUES), max_size=3))
def test_any_options_outlast_a_resume_or_are_refused(pairs):
    op = ConvNet.get_options_parser()
    with suppress(OptionException):
        op.parse(True, [*NEW_RUN.split(), *(word for pair in pairs for word in pair)])
        resumed = options_from_json(json.loads(json.dumps(options_to_json(op))))
        kept = [name for name, option in op.options.items() if option.save]
        fresh = ConvNet.get_options_parser()
        fresh.parse(argv=["--load-file", "run"])
        resumed.merge_from(fresh)
        assert [resumed.get_value(name) for name in kept] == [op.get_value(name) for name in kept]


@SEEDED
@given(st.sampled_from(["model_state", "histories", "options", "progress", "provenance"]), st.data())
def test_a_checkpoint_with_a_wrong_entry_resumes_or_is_refused(part, data):
    if not Path("whole").exists():
        run(f"{NEW_RUN} --save-file whole")
    metadata, tensors = read_container(Path("whole/1.2"))
    del tensors[CHECKSUM]
    document = json.loads(metadata[part])
    places = list(containers(document))
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    container[key] = data.draw(st.sampled_from(JUNK))

    shutil.rmtree("run", ignore_errors=True)
    Path("run").mkdir()
    with Path("run/1.2").open("wb") as file:
        write_container(file, metadata | {part: json.dumps(document)}, tensors)
    with suppress(UserError):
        assert run("--load-file run --epochs 2").epoch >= 2
