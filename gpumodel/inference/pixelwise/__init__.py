"""Uses a net that gives a mask or a picture, on pictures of any size."""
