"""Uses a trained net: the choice of its device, its input, and its predictions."""
