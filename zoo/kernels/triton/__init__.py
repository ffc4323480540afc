"""Triton kernels for training on CUDA, which fold BatchNorm and the activation into the neighboring convolutions.

docs/gpu.md derives the method. The conventions of every kernel:

- Activations are contiguous (N, H, W, C) tensors, with C zero-padded to a multiple of 8. A row is one pixel.
- An `affine` is a float32 (2, C) tensor of scale and shift, or None for the identity.
- `moments` are float32 (programs, 2, C) partial sums of y²/2 and y. Their gradient is therefore an affine of y, the
  `correction`, which a backward kernel adds to the gradient of y.
- Each program writes its own row of partial sums. Without atomics, results are bit-reproducible.
"""
