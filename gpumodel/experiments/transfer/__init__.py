"""Transfer learning without layer files: from labelled pictures and a trained net to the options of a run."""
