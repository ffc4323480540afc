"""Generate one new image of each of the quick start's shapes: python -m scripts.draw_shapes DIR"""

import sys
from pathlib import Path

import numpy as np

from zoo.data.sources.shapes import OUTLINES, draw_shape

if __name__ == "__main__":
    output_directory, rng = Path(sys.argv[1]), np.random.default_rng(1)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, outline in OUTLINES.items():
        draw_shape(outline, rng).save(output_directory / f"{name}.png")
