import io

import numpy as np
import pytest
import torch
from PIL import Image

from tests.datasets import write_image
from zoo.data.decode import decode_image


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}, {"keep_rgb": True}])
def test_fast_jpeg_decoder_matches_pillow(options):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(67, 93, 3), dtype=np.uint8)).save(
        file, "JPEG", **options
    )
    assert torch.equal(decode_image(file.getvalue()), decode_image(Image.open(file)))
    assert decode_image(file.getvalue(), min_side=16).shape == (3, 17, 24)


def test_jpeg_with_extraneous_bytes_is_decoded():
    content = write_image("whole.jpg").read_bytes()
    assert torch.equal(decode_image(content.replace(b"\xff\xda", b"\0\0\xff\xda")), decode_image(content))
