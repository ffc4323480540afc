"""Exported files, one image at a time on one thread at 224 px, against the peer network's plain exports."""

import statistics
from pathlib import Path

import torch
from torch import Tensor, nn

from scripts.benchmarks.harness import print_header, print_row
from scripts.benchmarks.peers import create_peer_with_weights
from zoo.export.exporters import ExportGraph, export_graph
from zoo.export.passes import rewrite_for_export
from zoo.export.verification import generate_probe_images, measure_latency_ms
from zoo.inference.exported import ExportedClassifier, ExportMetadata
from zoo.weights import load_weights

IMAGE_SIZE = 224
_ROUND_COUNT = 7


def report_latencies(all_weights: list[str], formats: list[str], output_directory: Path) -> None:
    """The peer takes normalized images, so unlike zoo's files it does not pay for normalizing them."""
    print_header("Weights", "Runtime", "Peer, ms", "Peer int8", "zoo", "Ratio", "zoo int8", "Ratio")
    for weights in all_weights:
        model, metadata = load_weights(weights)
        metadata = metadata.with_image_size(IMAGE_SIZE)
        peers = dict.fromkeys((False, True), create_peer_with_weights(model, metadata))
        rewrites = {is_int8: rewrite_for_export(model, metadata.preprocess, is_int8) for is_int8 in (False, True)}
        for file_format in formats:
            files = [
                _export_network(
                    network,
                    ExportMetadata.from_model_metadata(metadata),
                    file_format,
                    is_int8,
                    output_directory / f"{side}{is_int8}",
                )
                for side, networks in enumerate((peers, rewrites))
                for is_int8, network in networks.items()
            ]
            rounds = [[measure_latency_ms(file, 0.1) if file else 0 for file in files] for _ in range(_ROUND_COUNT)]
            peer, peer_int8, candidate, candidate_int8 = map(statistics.median, zip(*rounds, strict=True))
            times = [f"{time:.2f}" if time else "-" for time in (peer, peer_int8, candidate, candidate_int8)]
            ratios = [f"{peer / time:.2f}x" if peer and time else "-" for time in (candidate, candidate_int8)]
            print_row(weights, file_format, *times[:3], ratios[0], times[3], ratios[1])


def _export_network(
    network: nn.Module, metadata: ExportMetadata, file_format: str, is_int8: bool, stem: Path
) -> ExportedClassifier | None:
    """None where the format has no int8, or cannot run the network, as with the peer's `Conv3d`."""
    if is_int8 and file_format == "ncnn":
        return None
    path, calibration = (
        stem.with_suffix(f".{file_format}"),
        list[Tensor]([generate_probe_images(IMAGE_SIZE)] if is_int8 else []),
    )
    if file_format == "ncnn":
        path.mkdir(exist_ok=True)
    try:
        export_graph(ExportGraph(network, metadata), file_format, path, calibration)
        exported = ExportedClassifier(path, file_format, thread_count=1)
        return (
            exported
            if exported.predict_logits(generate_probe_images(IMAGE_SIZE, 1)).shape
            == torch.Size([1, len(metadata.classes)])
            else None
        )
    except Exception as error:
        print(f"{file_format} fails on {type(network).__name__}: {str(error).splitlines()[0][:200]}")
        return None
