"""Downloads remote weights into the cache, and verifies their hashes."""

import contextlib
import hashlib
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from zoo.download import download_file, get_url_file_name, has_hash, resolve_mirror_url
from zoo.errors import ZooError
from zoo.extras import require_extra
from zoo.filesystem import get_cache_directory, write_file_atomically
from zoo.limits import MAX_MODEL_BYTES
from zoo.weights.convert import convert_checkpoint, extract_zipped_checkpoint
from zoo.weights.registry import RegistryEntry, find_alternative
from zoo.weights.serialization import read_weights, save_weights

logger = logging.getLogger(__name__)

HUB_SCHEME = "hf://"
_HUB_FILES = ("model.safetensors", "best.safetensors")


def fetch_checkpoint(checkpoint: RegistryEntry) -> Path:
    if checkpoint.is_shipped:
        path = checkpoint.shipped_path
        if not has_hash(path.read_bytes(), checkpoint.hash):
            raise ZooError(f"{path} is corrupt. Reinstall zoo.")
        return path

    def write_file(path: Path) -> None:
        content = _read_published_checkpoint(checkpoint, path.parent)
        save_weights(path, *convert_checkpoint(content, checkpoint.address, checkpoint))

    return _get_or_create_cached_file(checkpoint.name, write_file)


def fetch_url(url: str) -> Path:
    """Fetch a zoo weight file. The cache key is the URL, so `#sha256=DIGEST` also distinguishes versions."""
    download_url, _, digest = url.partition("#sha256=")

    def write_file(path: Path) -> None:
        download_file(download_url, path, "Check the URL, or download the file and pass its path.", MAX_MODEL_BYTES)
        if not has_hash(path.read_bytes(), f"sha256:{digest.lower()}"):
            raise ZooError(f"{download_url} does not match the SHA-256 digest in the URL. Check both.")
        read_weights(path, download_url)

    return _get_or_create_cached_file(hashlib.sha256(url.encode()).hexdigest()[:32], write_file)


def fetch_from_hub(reference: str) -> Path:
    """hf://OWNER/REPOSITORY[@REVISION][/FILE]. huggingface_hub manages the cache and the user's token."""
    require_extra("hub", "A Hugging Face repository")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    owner, _, rest = reference.removeprefix(HUB_SCHEME).partition("/")
    repository_and_revision, _, file = rest.partition("/")
    repository, _, revision = repository_and_revision.partition("@")

    def fetch_file(name: str, force_download: bool = False) -> Path:
        path = Path(
            hf_hub_download(f"{owner}/{repository}", name, revision=revision or None, force_download=force_download)
        )
        # The cache links a large file to a blob that is named by its SHA-256.
        digest = path.readlink().name if path.is_symlink() else ""
        is_intact = len(digest) != 64 or has_hash(path.read_bytes(), f"sha256:{digest}")
        if not is_intact and force_download:
            raise ValueError(f"{name} does not match its hash")
        return path if is_intact else fetch_file(name, force_download=True)

    *preferred_names, fallback_name = [file] if file else _HUB_FILES
    try:
        for name in preferred_names:
            with contextlib.suppress(EntryNotFoundError):
                return fetch_file(name)
        return fetch_file(fallback_name)
    except Exception as error:  # huggingface_hub's exceptions share no base class.
        raise ZooError(
            f"Could not download {file or ' or '.join(_HUB_FILES)} from {reference}: {str(error).splitlines()[0]} "
            "Write hf://OWNER/REPOSITORY[@REVISION][/FILE], or download the file and pass its path."
        ) from None


def _get_or_create_cached_file(name: str, write_file: Callable[[Path], None]) -> Path:
    """Return the cached file, calling `write_file` if it is missing or does not match the digest stored beside it."""
    directory = get_cache_directory() / "weights"
    path, digest_path = directory / f"{name}.safetensors", directory / f"{name}.sha256"

    def is_intact() -> bool:
        with contextlib.suppress(FileNotFoundError):
            return _compute_digest(path) == digest_path.read_bytes()
        return False

    if is_intact():
        return path
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / f"{name}.lock"):
        if not is_intact():
            if path.exists():
                logger.warning("%s is corrupt; downloading it again.", path)
            with write_file_atomically(path) as temporary_path:
                write_file(temporary_path)
                digest_path.write_bytes(_compute_digest(temporary_path))
    return path


def _compute_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _read_published_checkpoint(checkpoint: RegistryEntry, temporary_parent: Path) -> bytes:
    manual_download_path = get_cache_directory() / "downloads" / get_url_file_name(checkpoint.address)
    if manual_download_path.is_file():
        if has_hash(content := extract_zipped_checkpoint(manual_download_path.read_bytes()), checkpoint.hash):
            return content
        logger.warning("%s does not match its hash, and is ignored.", manual_download_path)
    url = resolve_mirror_url(checkpoint.address)
    hint = f"Try again, set ZOO_MIRROR, or save {checkpoint.address} as {manual_download_path}."
    if alternative := find_alternative(checkpoint):
        hint = f"{alternative.name} ({alternative.top1}% top-1) has the same classes, and is on another host. {hint}"
    logger.info("Downloading %s (%s license) from %s", checkpoint.name, checkpoint.licence, url)
    with tempfile.TemporaryDirectory(dir=temporary_parent) as temporary_directory:
        download_file(url, path := Path(temporary_directory, "download"), hint, MAX_MODEL_BYTES)
        content = extract_zipped_checkpoint(path.read_bytes())
    if not has_hash(content, checkpoint.hash):
        raise ZooError(f"{url} does not match its hash, {checkpoint.hash}. {hint}")
    return content
