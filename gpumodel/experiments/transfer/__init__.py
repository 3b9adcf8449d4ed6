"""Transfer learning without layer files: from labelled pictures and a trained net to the options of a run."""

DEFAULT_MODEL = "timm/efficientnet_b0.ra_in1k"
SCRATCH = "scratch"
