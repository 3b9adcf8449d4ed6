"""Write a net as ONNX, LiteRT or a SavedModel, with its preprocessing inside, or its weights for PyTorch."""

import argparse
from pathlib import Path

from gpumodel.checkpoint import load_for_use
from gpumodel.errors import warn
from gpumodel.inference import InferenceModel, TrainedNet
from gpumodel.interop.export import FORMATS, Destination, Exportable, Input, exportable_from
from gpumodel.interop.export.safetensors_format import weights_summary
from providers.paths import expand_home
from providers.sides import picture_size_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT", help="a checkpoint, also one of cuda-convnet, or a run folder")
    add("--out", type=Path, required=True, metavar="PATH", help="NAME.onnx, .tflite or .safetensors, or a folder")
    add("--format", choices=FORMATS, help="if the ending of --out does not say")
    add("--outputs", type=_names, default=[], metavar="LAYER,...", help="default: what the costs read")
    add("--input-type", choices=["uint8", "float32"], help="of the first input (default: as the data is stored)")
    add("--int8", action="store_true", help="in 8 bits, calibrated and tested on the run's data; for ONNX and LiteRT")
    add("--data-path", type=Path, metavar="DIR", help="the run's data, if it has moved; for --int8 also any photos")
    add("--data-provider", metavar="NAME", help="a name or file.py:Class, in place of a cuda-convnet run's own")
    add("--force", action="store_true", help="replace what this command did not write")


def run(args: argparse.Namespace) -> None:
    destination = Destination(args.out, args.format, args.force, filter(None, [args.checkpoint, args.data_path]))
    checkpoint = load_for_use(args.checkpoint)
    data_path = args.data_path and expand_home(args.data_path)
    model = exportable_from(checkpoint, args.outputs, args.input_type, data_path, args.data_provider)
    for note in (*checkpoint.warnings, *model.notes):
        warn(note)
    report = None
    if args.int8:
        from gpumodel.interop.export.int8 import write_int8  # it loads ONNX, which LiteRT can otherwise do without

        source = InferenceModel(TrainedNet(checkpoint, data_path, args.data_provider), {})
        report = write_int8(source, model, destination, data_path, warn)
    else:
        destination.write(model)
    print(f"Exported {checkpoint.title} to {destination.path} ({destination.format.title})")
    print(*(weights_summary if destination.format is FORMATS["safetensors"] else _summary)(model), sep="\n")
    if report:
        print(report)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _summary(model: Exportable) -> list[str]:
    lines = [f"  input   {given.name}: {_expectation(given)}" for given in model.inputs.values()]
    for name in model.output_names:
        units = ", in the targets' own units" if name in model.units else ""
        lines.append(f"  output  {name}: float32 (cases, {model.shape_of(name).size}){units}")
    if model.class_names:
        lines.append(f"  classes {len(model.class_names)} names")
    if model.photo:
        lines += ["To make the input from a photo:", *(f"  {step}" for step in model.photo["steps"])]
    return lines


def _expectation(given: Input) -> str:
    form = f"{given.dtype} (cases, {', '.join(map(str, given.sides))})"
    if given.mean is None:
        return f"{form}, which the net reads as it is"
    _, height, width = given.mean.shape
    crop = f"cuts the centre {picture_size_text(height, width)} and " if given.mean.size < given.shape.size else ""
    step = "subtracts the mean" if given.scale is None else "normalises each channel"
    return f"{form}; the model {crop}{step}"
