"""Photos that scikit-image ships, for the demo and for training without data."""

import numpy as np


def sample_photos(
    names: tuple[str, ...] = ("brick", "grass", "astronaut", "coffee", "chelsea", "rocket"),
) -> list[np.ndarray]:
    from skimage import color, data

    photos = [getattr(data, name)() for name in names]
    return [photo if photo.ndim == 3 else color.gray2rgb(photo) for photo in photos]
