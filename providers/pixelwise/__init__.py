"""Pictures whose targets have a value for each pixel: masks, or other pictures."""
