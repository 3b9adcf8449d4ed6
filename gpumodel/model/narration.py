"""What the brief log says of a net: its data, its size, its scores in words, and the commands that take it."""

import math
import shutil
import sys
from pathlib import Path
from typing import Protocol

from gpumodel.checkpoint import Output
from gpumodel.inference.head import TASKS_OF_COSTS, judging_cost
from gpumodel.inference.preprocessor import served_shape
from gpumodel.inference.scores import ClassScores, Scores, TargetScores
from gpumodel.model.scoring import ScoredModel, Scorer
from gpumodel.net.layers.costs import BinaryCost, ClassCost, Cost, WeightedCost
from gpumodel.observers.files import MeasuredModel
from gpumodel.observers.narrator import Command, Figures, Narrator, counted
from gpumodel.text import one_line
from providers import BATCH_META_FILE, DataProvider
from providers.folder import as_ranges
from providers.paths import expand_home
from providers.preprocessing import Preprocessing
from providers.sides import picture_size_text
from providers.tasks import CLASSES, LABELS, REGRESSION

Z_95 = 1.959964
UNEVEN = 1.5  # times as many test cases in the largest class as in the smallest
MOST_TARGETS_NAMED = 4
OUTPUT_NOUNS = {CLASSES: "class", LABELS: "label", REGRESSION: "target"}
SCORE_HEADINGS = {"accuracy": "accuracy", "balanced-accuracy": "balanced", "f1": "F1", "r2": "R2"}


class NarratedNet(ScoredModel, MeasuredModel, Protocol):
    num_epochs: int
    test_data_provider: DataProvider

    def get_rates_at(self, progress: float) -> dict[str, float]: ...


class NetNarrator(Narrator):
    model: NarratedNet

    def __init__(self, model: NarratedNet, scorer: Scorer | None, edits_batches: bool) -> None:
        """`edits_batches` says that a script may change the data on its way to the net."""
        super().__init__(model)
        self._scorer, self._edits_batches = scorer, edits_batches

    @property
    def _record(self) -> Preprocessing:
        return Preprocessing.from_description(self.model.model_state.get("preprocessing", {}))

    @property
    def _noun(self) -> str:
        shape = served_shape(self.model.net, 0)
        return "picture" if min(shape.height, shape.width) > 1 else "case"

    @property
    def _cost(self) -> Cost | None:
        net = self.model.net
        return judging_cost(net) or next(iter(net.costs.values()), None)

    def _scores(self, validation: bool) -> Scores | None:
        return self._scorer.gathered(validation) if self._scorer else None

    def describe_data(self) -> str:
        model, record, cost = self.model, self._record, self._cost
        parts = getattr(model.test_data_provider, "batch_meta", {}).get("parts")
        recorded = parts.values() if isinstance(parts, dict) else ()  # other programs' metas use the key otherwise
        sizes = {number: cases for part in recorded if isinstance(part, dict) for number, cases in part.items()}
        valid = model.watching.valid_batch_range
        ranges = {"train": model.train_batch_range, "validate": valid, "test": model.test_batch_range}
        uses = ", ".join(f"{_amount(batches, sizes)} to {verb}" for verb, batches in ranges.items() if batches)
        shape = served_shape(model.net, 0)
        contents = [f"pictures of {picture_size_text(shape.height, shape.width)}"] * (self._noun == "picture")
        if model.class_names and cost:
            contents.append(counted(len(model.class_names), OUTPUT_NOUNS[record.task or TASKS_OF_COSTS[cost.function]]))
        return "\n".join(filter(None, [": ".join(filter(None, [model.data_path, ", ".join(contents)])), uses]))

    def describe_net(self) -> str:
        layers = self.model.net.trainable.values()
        shapes = [shape for layer in layers for index, shape in enumerate(layer.weight_shapes) if layer.owns(index)]
        parameters = sum(map(math.prod, shapes + [layer.bias_shape for layer in layers if layer.use_bias]))
        return f"{counted(len(layers), 'layer')} with weights, {counted(parameters, 'parameter')}"

    def share_of_batch(self) -> float:
        session = self.model.session
        return 0.0 if session.is_idle else session.engine.share_done

    def learning_rate(self) -> float | None:
        """Takes the middle of the batch, since a warm-up begins at 0 and one batch can be a whole epoch."""
        model = self.model
        middle = (model.get_num_batches_done() - 0.5) / (model.num_epochs * len(model.train_batch_range))
        return max(model.get_rates_at(middle).values(), default=None)

    def _values(self, output: Output) -> list[float]:
        return self.model.get_costs_per_case(output).get(self._cost.name, []) if self._cost else []

    def loss(self, output: Output) -> float | None:
        return next(iter(self._values(output)), None)

    def _accuracy_by_cost(self, output: Output) -> float | None:
        values = self._values(output)
        is_binary = isinstance(self._cost, BinaryCost) and self._cost.classes == 1
        if not (self._cost and (isinstance(self._cost, ClassCost) or is_binary)) or len(values) < 2:
            return None
        # A parent reports the sum of its family's errors, and a script may report anything.
        return 1 - values[1] if not self._cost.children and 0 <= values[1] <= 1 else None

    def figures(self, output: Output, validation: bool) -> Figures:
        if scores := self._scores(validation):
            name = self._main_score(scores)
            value = scores.metrics()[name]
            return Figures(self.loss(output), None if math.isnan(value) else value, SCORE_HEADINGS[name], name != "r2")
        accuracy = self._accuracy_by_cost(output)
        return Figures(self.loss(output), accuracy, "" if accuracy is None else "accuracy")

    def _main_score(self, scores: Scores) -> str:
        if (
            watched := self.model.watching.watched_metric.removeprefix("max:")
        ) in scores.metrics().keys() & SCORE_HEADINGS:
            return watched
        if isinstance(scores, ClassScores):
            return (
                "balanced-accuracy" if isinstance(self._cost, WeightedCost) and self._cost.is_balanced else "accuracy"
            )
        return "r2" if isinstance(scores, TargetScores) else "f1"

    def verdict(self, output: Output) -> str:
        scores, noun = self._scores(validation=False), f"test {self._noun}"
        if not self._values(output):
            return ""
        if isinstance(scores, ClassScores):
            return _class_verdict(scores, noun, len(self.model.class_names))
        if isinstance(scores, TargetScores):
            return _target_verdict(scores, noun)
        if scores:
            return _label_verdict(scores, noun)
        if (accuracy := self._accuracy_by_cost(output)) is not None:
            return f"Right {_hits(accuracy, output[1], noun)}."
        return super().verdict(output)

    def shorten(self, command: Command) -> Command:
        verb = command.index("--load-file") - 1
        if verb > 0 and command[verb] == "train" and _starts_gpumodel(command[:verb]):
            command = [*gpumodel_command(), *command[verb:]]
        return ["-f" if word == "--load-file" else word for word in command]

    def uses(self, checkpoint: Path) -> dict[str, Command]:
        """They prepare the data by the checkpoint's record, which must therefore tell all."""
        model, record = self.model, self._record
        has_mean = record.mean is not None and record.stored_shape and record.mean.size == model.net.matrices.get(0)
        if not (has_mean and self._cost and self._cost.targets) or self._edits_batches:
            return {}
        if self._cost.targets.matrix == 0 or set(model.net.matrices) != {0, 1}:
            return {}
        program, run, commands = gpumodel_command(), str(checkpoint), {}
        if record.recipe and record.pixel_type == "uint8":
            commands["predict"] = [*program, "predict", run, "PICTURES"]
        if (expand_home(model.data_path) / BATCH_META_FILE).is_file():
            commands["evaluate"] = [*program, "evaluate", run]
        return commands | {"export": [*program, "export", run, "--out", "model.onnx"]}


def wilson_interval(hits: int, cases: int) -> tuple[float, float]:
    """The 95% interval of a rate. Unlike the normal one, it has a width at 0 and at 100%."""
    centre = hits + Z_95**2 / 2
    spread = Z_95 * math.sqrt(hits * (cases - hits) / cases + Z_95**2 / 4)
    return max((centre - spread) / (cases + Z_95**2), 0.0), min((centre + spread) / (cases + Z_95**2), 1.0)


def _hits(rate: float, cases: int, noun: str) -> str:
    hits = round(rate * cases)
    low, high = wilson_interval(hits, cases)
    digits = 0 if high - low > 0.05 else 1 if high - low > 0.005 else 2
    likely = f"{100 * low:.{digits}f} to {100 * high:.{digits}f}%"
    share = hits / cases if hits == cases else min(hits / cases, 0.999)  # a miss must not round to 100%
    return f"on {hits:,} of {counted(cases, noun)} ({share:.1%}; the true rate is likely {likely})"


def _class_verdict(scores: ClassScores, noun: str, classes: int) -> str:
    metrics, (_, *rows) = scores.metrics(), scores.table()
    text = f"Right {_hits(metrics['accuracy'], scores.cases, noun)}."
    present = [(float(recall), int(cases), str(name)) for name, cases, _, _, recall, _ in rows if cases]
    sizes = [cases for _, cases, _ in present]
    if max(sizes) >= UNEVEN * min(sizes):
        (recall, cases, name), balanced = min(present), metrics["balanced-accuracy"]
        text += f" The classes are uneven; counted alike, they give a balanced accuracy of {balanced:.1%}"
        text += f" (the worst is {one_line(name)}, with {round(recall * cases):,} of {cases:,})." if recall < 1 else "."
    if (untested := classes - len(present)) > 0:
        text += f" {counted(untested, 'class')} had no {noun}."
    return text


def _label_verdict(scores: Scores, noun: str) -> str:
    metrics = scores.metrics()
    f1 = "" if math.isnan(metrics["f1"]) else f"The labels' mean F1 is {metrics['f1']:.1%}. "
    return f"{f1}All labels were right {_hits(metrics['accuracy'], scores.cases, noun)}."


def _target_verdict(scores: TargetScores, noun: str) -> str:
    _, *rows = scores.table()
    errors = [
        f"{float(error):.3g}" + f" in {one_line(str(name))}" * (not str(name).isdigit()) for name, error, *_ in rows
    ]
    r2, text = scores.metrics()["r2"], f"On {counted(scores.cases, noun)}"
    parts = [f"the answers are off by {' and '.join(errors)} on average"] if len(rows) <= MOST_TARGETS_NAMED else []
    parts += [] if math.isnan(r2) else [f"R2 is {r2:.3f} (1 is perfect, and 0 no better than guessing the mean)"]
    return f"{text}, {'; '.join(parts)}." if parts else ""


def _amount(batches: list[int], sizes: dict[int, int]) -> str:
    if all(number in sizes for number in batches):
        return f"{sum(sizes[number] for number in batches):,}"
    return f"batch{'es' * (len(batches) > 1)} {as_ranges(batches)}"


def _starts_gpumodel(words: Command) -> bool:
    """Whether they do that alone: without mpirun, say."""
    return Path(words[-1]).name == "gpumodel" and (len(words) <= 2 or words[1:-1] == ["-m"])


def gpumodel_command() -> Command:
    """The shortest way to start this installation's command."""
    script = Path(sys.executable).with_name("gpumodel")
    found = shutil.which("gpumodel")
    if not script.is_file():
        return [sys.executable, "-m", "gpumodel"]
    if found and script.samefile(found):
        return ["gpumodel"]
    return [str(script.relative_to(Path.cwd()) if script.parent.parent.is_relative_to(Path.cwd()) else script)]
