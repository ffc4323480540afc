"""The limits on sizes and nesting. Larger input is rejected before it is processed. docs/using.md lists them."""

MIN_IMAGE_SIZE = 8
MAX_IMAGE_SIZE = 2048
MAX_RESIZE_RATIO = 4
"""Of the short side before the center crop to the image size."""
MAX_PIXELS = 175_000_000
"""Of one image file."""

MAX_MODEL_BYTES = 2 * 10**9
"""Of an imported checkpoint, a downloaded or exported model, and the uncompressed content of an archive."""
MAX_METADATA_BYTES = 100_000_000
"""Of one JSON document in a model file. It equals the limit of a safetensors header."""

MAX_CONFIG_BYTES = 1_000_000
"""Of the file, and of its text with every alias expanded."""
MAX_CONFIG_NODE_COUNT = 50_000
"""Keys, values and collections, with every alias expanded."""
MAX_CONFIG_DEPTH = 32
"""Of nested collections, and of an `extends` chain."""

MAX_EPOCHS = 100_000
