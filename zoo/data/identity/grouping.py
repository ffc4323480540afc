"""Groups the samples that must stay on one side of a split."""

import re
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from zoo.data.identity.hashing import Identities
from zoo.data.identity.search import find_similar_pairs
from zoo.data.samples import Indices, Samples

# A cluster above one of these (image count, fraction of a class) limits is distinct images, as from a fixed camera.
_CLUSTER_LIMITS = ((4, 1 / 2), (12, 1 / 5), (100, 0))
# So is a cluster with mixed labels, since few copies are mislabelled.
_MAX_MIXED_LABEL_CLUSTER_SIZE, _MAX_MINORITY_LABEL_FRACTION = 8, 1 / 4
# Among similar images, a copy must be several times closer than a distinct image. Smaller radii than this are noise.
_RADIUS_DIVISOR, _NEIGHBOR_DISTANCE_DIVISOR, _MIN_REDUCED_RADIUS = 4, 3, 3
_ROBOFLOW_COPY_NAME = re.compile(r"([^/]+)\.rf\.[0-9a-zA-Z]+\.\w+$")


def group_copies(identities: Identities, labels: Indices) -> tuple[Indices, Identities]:
    """Return each image's cluster id, and `identities` with smaller radii where distinct images are similar.

    An oversized cluster is clustered again at a smaller radius, and finally by identical bytes only.
    """
    _, unique_indices, inverse = np.unique(identities["digest"], return_index=True, return_inverse=True)
    initial_radii, labels = identities["radius"][unique_indices], labels[unique_indices]
    first, second, distances = find_similar_pairs(identities["hashes"][unique_indices], initial_radii)

    def find_clusters(radii: NDArray[np.int8]) -> Indices:
        is_match = distances <= np.maximum(radii[first], radii[second])
        return _find_components(len(radii), first[is_match], second[is_match])

    radii = initial_radii
    while (is_oversized := _find_oversized_clusters(clusters := find_clusters(radii), labels)).any():
        # Where most of a class is similar, the matches among its other images are no evidence of copies either.
        is_oversized |= (2 * np.bincount(labels, is_oversized) > np.bincount(labels))[labels]
        radii = _reduce_radii(radii, radii // _RADIUS_DIVISOR, is_oversized)
    if (is_reduced := radii < initial_radii).any():
        neighbor_distances, is_distinct = np.full(len(radii), 255), clusters[first] != clusters[second]
        for indices in (first, second):
            np.minimum.at(neighbor_distances, indices[is_distinct], distances[is_distinct])
        radii = _reduce_radii(radii, np.minimum(radii, neighbor_distances // _NEIGHBOR_DISTANCE_DIVISOR), is_reduced)
        clusters = find_clusters(radii)
    identities = identities.copy()
    identities["radius"] = radii[inverse]
    return clusters[inverse], identities


def group_by_declaration(splits: Sequence[Samples], clusters: Indices | None = None) -> Indices:
    """Return a group id per sample of the concatenated `splits`.

    Samples are in one group if they share `data.group_column`, the source name of a Roboflow copy, or `clusters`.
    """
    first_indices: dict[Hashable, int] = {}
    edges, start = [], 0
    for samples in splits:
        edges += [
            (start + index, first_indices.setdefault(key, start + index)) for index, key in _iterate_keys(samples)
        ]
        start += len(samples)
    first, second = np.array(edges, np.int64).reshape(-1, 2).T
    if clusters is not None:
        _, representatives, inverse = np.unique(clusters, return_index=True, return_inverse=True)
        first, second = np.append(first, np.arange(start)), np.append(second, representatives[inverse])
    return _find_components(start, first, second)


def expand_to_groups(is_selected: NDArray[np.bool_], groups: Indices) -> NDArray[np.bool_]:
    return np.isin(groups, groups[is_selected])


def _find_oversized_clusters(clusters: Indices, labels: Indices) -> NDArray[np.bool_]:
    """Return whether each image's cluster is too large, or its labels too mixed, for copies of one photo."""
    class_sizes = np.bincount(labels)
    _, inverse, counts = np.unique(clusters * len(class_sizes) + labels, return_inverse=True, return_counts=True)
    same_label_counts, majority_counts = counts[inverse], np.zeros(len(clusters), np.int64)
    np.maximum.at(majority_counts, clusters, same_label_counts)
    sizes = np.bincount(clusters)[clusters]
    is_mixed = sizes - majority_counts[clusters] > _MAX_MINORITY_LABEL_FRACTION * sizes
    is_oversized = is_mixed & (sizes > _MAX_MIXED_LABEL_CLUSTER_SIZE)
    for count, fraction in _CLUSTER_LIMITS:
        is_oversized |= same_label_counts > np.maximum(count, fraction * class_sizes[labels])
    return expand_to_groups(is_oversized, clusters)


def _reduce_radii(
    radii: NDArray[np.int8], reduced_radii: NDArray[np.integer], is_selected: NDArray[np.bool_]
) -> NDArray[np.int8]:
    reduced_radii = np.where(reduced_radii < _MIN_REDUCED_RADIUS, -1, reduced_radii)
    return np.where(is_selected, reduced_radii, radii).astype(np.int8)


def _iterate_keys(samples: Samples) -> Iterator[tuple[int, Hashable]]:
    if samples.group_ids is not None:
        yield from enumerate(samples.group_ids[samples.rows].tolist())
    for index in range(len(samples)):
        if ".rf." in (name := samples.get_name(index)) and (match := _ROBOFLOW_COPY_NAME.search(name)):
            yield index, (samples.classes[samples.labels[index]], match[1])  # Classes may reuse a name such as 1_jpg.


def _find_components(count: int, first: Indices, second: Indices) -> Indices:
    """Return the smallest index in each node's connected component, by union-find over all edges at once."""
    roots = np.arange(count)
    while (roots[first] != roots[second]).any():
        np.minimum.at(roots, np.maximum(roots[first], roots[second]), np.minimum(roots[first], roots[second]))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots
