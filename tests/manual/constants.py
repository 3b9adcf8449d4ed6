"""The tables of limits and of format versions, from the constants that the product goes by."""

from pkgutil import resolve_name

from tests.net.manual import table

NET_LIMITS = {
    "Characters in a file": "gpumodel.net.limits:FILE_CHARACTERS",
    "Characters of all values, with defaults and references filled in": "gpumodel.net.limits:EXPANDED_CHARACTERS",
    "Depth of `%(key)s` references": "gpumodel.net.limits:INTERPOLATION_DEPTH",
    "Sections in a file, also after its blocks are expanded": "gpumodel.net.limits:SECTIONS",
    "Names and patterns in the groups of a file": "gpumodel.net.limits:SELECTORS",
    "Blocks inside each other": "gpumodel.net.limits:BLOCK_DEPTH",
    "Keys of blocks, over all uses": "gpumodel.net.limits:BLOCK_KEYS",
    "Inputs, over all layers": "gpumodel.net.limits:CONNECTIONS",
    "Outputs of a layer, per case": "gpumodel.net.limits:VALUES_PER_CASE",
    "Values in a weight matrix": "gpumodel.net.limits:ARRAY_VALUES",
    "Weights and biases in a net": "gpumodel.net.limits:NET_VALUES",
    "Steps of an `lstm`": "gpumodel.net.layers.recurrent:MOST_STEPS",
    "Operations in a layer of your own": "gpumodel.net.limits:STEPS",
}

OTHER_LIMITS = {
    "Batch size, `--mini`": "gpumodel.model.options:MAX_MINIBATCH",
    "Batches in a range": "gpumodel.options.values:MAX_RANGE_LENGTH",
    "Threads, and ranks": "gpumodel.inference.hardware:MAX_THREADS",
    "Pixels in an image file": "providers.jpeg:MAX_IMAGE_PIXELS",
    "Side of a stored image": "providers.datasets.images:LARGEST_SIZE",
    "Bytes in a gzipped or zipped batch, unpacked": "providers.pickles:MAX_DECOMPRESSED_BYTES",
    "Values in a patch of `whiten`": "gpumodel.net.built_in_weights:LARGEST_PATCH",
    "Features and scores that `--fit-head` takes": "gpumodel.model.head_fit:MOST_VALUES",
    "Trials in a sweep": "gpumodel.experiments.search_space:MAX_TRIALS",
    "Bytes in a checkpoint's header": "gpumodel.checkpoint.container:MAX_HEADER_BYTES",
    "Nesting of a checkpoint's state": "gpumodel.checkpoint.tree:MAX_DEPTH",
    "Bytes of weights in an export": "gpumodel.interop.export.model:MAX_WEIGHT_BYTES",
    "Bytes in an imported ONNX model": "gpumodel.interop.onnx_import.source:MOST_BYTES",
    "Nodes in an imported ONNX model": "gpumodel.interop.onnx_import.source:MOST_NODES",
    "Values in one of its tensors, for one image": "gpumodel.interop.onnx_import.graph:MOST_VALUES",
    "Values in all its tensors, for one image": "gpumodel.interop.onnx_import.graph:MOST_VALUES_IN_ALL",
}

VERSIONS = {
    "Checkpoint": "gpumodel.checkpoint.snapshot:FORMAT_VERSION",
    "Its `net_description`": "gpumodel.net.description:VERSION",
    "Its traced custom layers": "gpumodel.net.programs:VERSION",
    "Its `preprocessing` (1 without a normalisation)": "providers.preprocessing:NORMALISED_VERSION",
    "Its `kernel_choices`": "gpumodel.engine.choices:RECORD_VERSION",
    "Batch folder (`gpumodel_version` in the meta)": "providers.folder:META_VERSION",
    "Image recipe": "providers.recipe:RECIPE_VERSION",
    "The record of how masks and target pictures are read": "providers.pixelwise.task:VERSION",
    "`run.json` (`gpumodel-run`)": "gpumodel.runs.metadata:HEADER",
    "`metrics.jsonl` (`gpumodel-metrics`)": "gpumodel.runs.metrics:HEADER",
    "`transfer.json`": "gpumodel.experiments.transfer.run:RECORD_HEADER",
    "`.lock`, on a file system without locks": "gpumodel.checkpoint.lock:LEASE_VERSION",
    "`sweep.json`": "gpumodel.experiments.sweep:VERSION",
    "`lottery.json`": "gpumodel.experiments.lottery:VERSION",
    "`.origin.json` in `cfg-copies/`": "gpumodel.net.pinning:VERSION",
    "An export's `gpumodel.json`": "gpumodel.interop.export.model:DESCRIPTION_VERSION",
    "Exported safetensors' metadata": "gpumodel.interop.export.safetensors_format:METADATA_VERSION",
    "A pickled `Model`": "gpumodel.api.model:PICKLE_VERSION",
    "Receipts of results": "providers.outputs:RECEIPT_HEADER",
    "The caches of a GPU's self-checks and kernel times": "gpumodel.engine.verdicts:VERSION",
}


def generate(request):
    if request == "versions":
        return table(("Format", "Version"), [(name, str(version(place))) for name, place in VERSIONS.items()])
    limits = NET_LIMITS if request == "nets" else OTHER_LIMITS
    return table(("What", "At most"), [(name, f"{resolve_name(place):,}") for name, place in limits.items()])


def version(place):
    value = resolve_name(place)
    return value["version"] if isinstance(value, dict) else value
