"""Which images are copies of each other, and which of them a model was trained on.

`hashing` computes each image's identity, `search` finds similar hashes, `grouping` clusters a dataset's copies, and
`record` is what a weight file stores. Splitting, evaluation, export and `zoo data check` all use this package.
"""
