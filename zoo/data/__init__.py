"""Dataset indexing, image decoding, augmentation and batching."""
