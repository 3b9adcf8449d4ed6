"""Small batch folders, and a slow, obvious crop to hold the providers against."""

import io
import pickle

import numpy as np
from PIL import Image

from providers import DataProvider


def dump(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(value))


def provider(folder, name, batches=(1,), test=False, epoch=1, batchnum=None, **params):
    return DataProvider.get_instance(folder, list(batches), epoch, batchnum, name, params, test)


def labels_of(cases):
    return [case % 3 for case in range(cases)]


def image_folder(folder, shape=(3, 8, 8), cases=5, batches=2, dtype=np.uint8, **meta):
    """Returns the images, as {batch: (cases, *shape)}, and the mean image."""
    rng = np.random.default_rng(0)
    images = {number: rng.integers(256, size=(cases, *shape)).astype(dtype) for number in range(1, batches + 1)}
    mean = rng.integers(256, size=shape).astype(np.float32)
    for number, batch in images.items():
        columns = np.ascontiguousarray(batch.reshape(cases, -1).T)
        dump(folder / f"data_batch_{number}", {"data": columns, "labels": labels_of(cases)})
    dump(folder / "batches.meta", {"label_names": ["a", "b", "c"], "data_mean": mean.reshape(-1, 1), **meta})
    return images, mean


def crop(image, top, left, size, mirrored=False):
    window = image[:, top : top + size[0], left : left + size[1]].astype(np.float32)
    return window[:, :, ::-1] if mirrored else window


def columns(images):
    return np.stack([image.ravel() for image in images], axis=1)


def encode(pixels, kind="JPEG", **options):
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, kind, quality=95, **options)
    return encoded.getvalue()


def decoded(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB")).transpose(2, 0, 1)
