"""Whether a run may be resumed, and which of its automatic settings are restored."""

import json
import logging

from zoo.config import Config, load_config
from zoo.data.fingerprint import Fingerprint, compute_fingerprint, describe_difference
from zoo.data.training_split import TrainingData
from zoo.device import DeviceContext, get_fastest_precision
from zoo.distributed import DistributedContext
from zoo.errors import ZooError, format_truncated_list, redact_credentials
from zoo.training.checkpoint import TrainerState
from zoo.training.finetune import RESIZING_KEYS

logger = logging.getLogger(__name__)

# These adapt a run to its hardware. data.root and data.classes may change because the data's fingerprint is compared.
_MUTABLE_KEYS = {
    *("device", "precision", "data.root", "data.classes", "data.workers"),
    *("train.accumulation", "train.compile", "train.fused", "train.save_minutes"),
}


def restore_data_settings(config: Config, previous_state: TrainerState) -> Config:
    """Restore the null settings that were resolved from the machine's memory or from the pretrained weights."""
    null_keys = (key for key in ("cache", "cache_side", *RESIZING_KEYS) if getattr(config.data, key) is None)
    return config.with_data(**{key: previous_state.settings.get(f"data.{key}") for key in null_keys})


def restore_precision(device_context: DeviceContext, previous_state: TrainerState) -> DeviceContext:
    device, precision = device_context.device, previous_state.precision
    fastest_precision = get_fastest_precision(device)
    if precision in ("fp32", fastest_precision) or (precision == "fp16" and device.type == "cuda"):
        return DeviceContext(device, precision)
    logger.warning("This device does not support %s, so the run continues in %s.", precision, fastest_precision)
    return DeviceContext(device, fastest_precision)


def can_restore_thread_count(
    previous_state: TrainerState, device_context: DeviceContext, distributed: DistributedContext
) -> bool:
    """The thread count changes the rounding, so it is kept unless the hardware has changed substantially."""
    return (
        previous_state.device_type == device_context.device.type
        and previous_state.processes == distributed.world_size
        and previous_state.compute_threads <= 2 * distributed.core_count
    )


def compute_fingerprints(data: TrainingData, distributed: DistributedContext) -> dict[str, Fingerprint]:
    """One process per machine reads the files, and the others on that machine use its result."""
    splits = {"train": data.train, "val": data.val} if distributed.local_rank == 0 else {}
    local_fingerprints = {name: compute_fingerprint(samples) for name, samples in splits.items()}
    fingerprints = distributed.gather(local_fingerprints)[distributed.rank - distributed.local_rank]
    distributed.require_same(fingerprints, "data. Give every machine the same copy")
    return fingerprints


def require_same_run(
    previous_state: TrainerState,
    requested_config: Config,
    resolved_config: Config,
    fingerprints: dict[str, Fingerprint],
) -> None:
    """Raise if the data or an immutable setting differs from `previous_state`."""
    changes = _find_changed_settings(previous_state, requested_config, resolved_config)
    # Changed data can change the automatic batch size too, so it is reported first.
    for split, current_fingerprint in fingerprints.items():
        if change := describe_difference(previous_state.data[split], current_fingerprint):
            raise ZooError(
                f"Cannot resume, because the data has changed: the {split} split {change}. "
                "Restore the data, or start a new run in another output directory."
            )
    if changes:
        raise ZooError(
            f"Cannot resume, because the config has changed: {format_truncated_list(changes.values())}. Only a higher "
            "train.epochs and hardware settings are allowed. Undo the change, or use another output directory."
        )


def _find_changed_settings(
    previous_state: TrainerState, requested_config: Config, resolved_config: Config
) -> dict[str, str]:
    defaults, requested = load_config("default").flatten(), requested_config.flatten()
    changes = {}
    for key, current in resolved_config.flatten().items():
        if key in previous_state.settings:
            previous = previous_state.settings[key]
        else:  # A key that is newer than the checkpoint must have its default, which may be an unresolved null.
            previous, current = defaults[key], requested[key]
        if isinstance(previous, str) and isinstance(current, str):  # A signed URL is stored without its signature.
            previous, current = redact_credentials(previous), redact_credentials(current)
        if key not in _MUTABLE_KEYS and (current < previous if key == "train.epochs" else current != previous):
            changes[key] = f"{key} was {json.dumps(previous)} and is now {json.dumps(current)}"
    return changes
