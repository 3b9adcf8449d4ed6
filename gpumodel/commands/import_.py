"""Turn an ONNX classifier or one of timm's models into layer files and a checkpoint, to predict with or fine-tune."""

import argparse
import shlex

from gpumodel.checkpoint import load_for_use
from gpumodel.commands.arguments import add_out, path, sides, whole_number
from gpumodel.errors import UserError
from gpumodel.experiments.importing import import_model
from gpumodel.inference.trained import TrainedNet
from gpumodel.interop.imported import OnnxChoices
from gpumodel.interop.timm.config import IMAGENET_CLASSES, LARGEST_SIDE
from providers.normalisation import MEASURED, UNSCALED, Normalisation
from providers.sides import as_size

LARGEST_CLASS_FILE = 2**24  # characters
_PHOTO_OPTIONS = {"fit": "--fit", "filter": "--filter", "shorter_side": "--resize"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models = "a .onnx file, a name on the Hugging Face hub such as timm/resnet18.a1_in1k, or a folder with its files"
    parser.add_argument("model", metavar="MODEL", help=models)
    add_out(parser)
    add = parser.add_argument_group("what an ONNX file does not say").add_argument
    forms = "imagenet, M,M,M/S,S,S for pixels of 0 to 1, or none for pixels of 0 to 255"
    add("--normalize", metavar="HOW", help=f"how its photos were normalised: {forms} (default: it takes arrays)")
    add("--classes", metavar="FILE", help="a class name on each line, or imagenet (default: numbers)")
    add(
        "--size",
        type=sides(1, 10**9),
        metavar="N|HxW",
        help="its images' side, or height x width, if it leaves that open",
    )
    add("--output", metavar="NAME", help="the output with the scores (default: the first)")
    add("--fit", choices=["crop", "pad", "squash"], help="how a photo gets the model's size (default: crop)")
    resize = "resize a photo's shorter side to this and cut out the centre, in place of --fit"
    add("--resize", type=whole_number(1, LARGEST_SIDE), dest="shorter_side", metavar="N", help=resize)
    add("--filter", choices=["bicubic", "bilinear"], help="for resizing (default: bicubic)")


def run(args: argparse.Namespace) -> None:
    description = import_model(args.model, args.out, _choices(args))
    out = args.out.absolute() if str(args.out).startswith("-") else args.out
    print(f"Wrote {out}: {description}")
    if TrainedNet(load_for_use(out)).recorded.recipe:
        print(
            "To use it as it is:",
            f"  gpumodel predict {shlex.quote(str(out))} PHOTO",
            "To fine-tune it on a folder of photos:",
            f"  gpumodel train PHOTOS --model {shlex.quote(str(out))}",
            sep="\n",
        )
    else:
        print(
            "It takes the ONNX model's own input values, with any channels last:",
            f"  gpumodel.load({str(out)!r}).predict(x)",
            "To predict photos or fine-tune on them, import it with --normalize.",
            sep="\n",
        )


def _choices(args: argparse.Namespace) -> OnnxChoices:
    for_photos = {key: value for key in _PHOTO_OPTIONS if (value := getattr(args, key))}
    if for_photos and args.normalize is None:
        raise UserError(f"{_PHOTO_OPTIONS[min(for_photos)]} is for a net that reads photos. Give --normalize too.")
    if args.fit and args.shorter_side:
        raise UserError("--fit and --resize each say how a photo gets the model's size. Give one of them.")
    class_names = () if args.classes is None else _class_names(args.classes)
    normalisation = None if args.normalize is None else _normalisation(args.normalize)
    return OnnxChoices(args.size and as_size(args.size), args.output, class_names, normalisation, **for_photos)


def _normalisation(text: str) -> Normalisation:
    if text == MEASURED:
        raise UserError(f"--normalize {MEASURED} has no data to measure here. Give what the model was trained with.")
    return UNSCALED if text == "none" else Normalisation.parse(text)


def _class_names(text: str) -> list[str]:
    file = IMAGENET_CLASSES if text == "imagenet" else path(text)
    try:
        with file.open(encoding="utf-8-sig") as stream:
            content = stream.read(LARGEST_CLASS_FILE + 1)
    except (OSError, UnicodeError) as error:
        raise UserError(f"--classes {file} cannot be read ({error}). Give a text file in UTF-8.") from error
    if len(content) > LARGEST_CLASS_FILE:
        raise UserError(f"--classes {file} is longer than the limit of {LARGEST_CLASS_FILE:,} characters.")
    names = [line.strip() for line in content.rstrip().split("\n")]
    if "" in names:
        raise UserError(f"--classes {file}: line {names.index('') + 1} is empty. Give a name on each line.")
    return names
