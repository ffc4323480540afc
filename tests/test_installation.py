"""The product as a process, and outside the checkout."""

import io
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import zoo
from scripts import model_table
from scripts.unpack_imagenet import unpack_archives
from tests.datasets import (
    TINY_RUN_OVERRIDES,
    read_metrics,
    write_image,
)
from zoo.config import list_shipped_configs
from zoo.data.dataset import Dataset

ROOT = Path(__file__).parents[1]


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True, **options)


def test_help_does_not_import_torch():
    outcome = run_python("-X", "importtime", "-m", "zoo", "--help")
    assert "train" in outcome.stdout
    assert not re.search(r"\| +(torch|numpy|pydantic)$", outcome.stderr, re.MULTILINE)


def test_inference_changes_no_process_wide_setting(trained, color_dataset):
    program = f"""
import ctypes, logging, os, torch, PIL.Image, PIL.ImageFile
ctypes.CDLL = None
def get_state():
    cudnn = torch.backends.cudnn
    return (torch.get_num_threads(), cudnn.benchmark, cudnn.allow_tf32, torch.get_rng_state().tolist(),
            dict(os.environ), PIL.Image.MAX_IMAGE_PIXELS, PIL.ImageFile.LOAD_TRUNCATED_IMAGES, logging.root.handlers[:])
before = get_state()
import zoo
zoo.load({str(trained)!r}).predict([{str(color_dataset / "val/red/0.png")!r}] * 300)
print(get_state() == before)
"""
    assert run_python("-c", program).stdout == "True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Python needs the guard")
def test_script_without_a_main_guard_runs_once():
    Path("script.py").write_text(
        "from zoo.data.parallel import map_in_parallel\nprint(sum(map_in_parallel(lambda i: 1, 9000, 'Counting')))"
    )
    assert run_python("script.py").stdout == "9000\n"


def test_root_scripts_train_and_evaluate(color_dataset):
    run_python(ROOT / "train.py", "--data", color_dataset, "--out", "run", *TINY_RUN_OVERRIDES)
    assert (
        f'"loss": {read_metrics("run", "eval")[0]["loss"]}'
        in run_python(ROOT / "eval.py", "run", "--data", color_dataset, "--json", "--device=cpu").stdout
    )


def test_quick_start_learns_from_a_built_wheel(tmp_path):
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert Path(wheel.filename).name.split("-")[1] == zoo.__version__
    installed = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    program = "import zoo.config as c; print(c.__file__); print(*c.list_shipped_configs())"
    location, configs = run_python("-c", program, **installed).stdout.splitlines()
    assert (Path(location).parents[2].name, configs.split()) == ("site", list_shipped_configs())
    run_python("-m", "zoo", "train", "--config", "quickstart", **installed)
    assert read_metrics("runs/quickstart", "eval")[-1]["top1"] >= 90
    run_python("-m", "zoo", "eval", "runs/quickstart", "--data", "shapes", "--report", "report", **installed)
    assert "Confusion matrix" in Path("report/index.html").read_text(encoding="utf-8")
    shipped = run_python("-m", "zoo", "download", "channelnet_v3.flowers", **installed).stdout.strip()
    assert Path(shipped).is_relative_to(tmp_path / "site")


def test_model_table_is_current():
    assert model_table.format_table() in model_table.PAGE.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_relative_links_in_the_docs_resolve(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def create_tar(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def test_imagenet_archives_unpack_to_a_dataset():
    red, blue = (write_image(f"{color}.jpg", color).read_bytes() for color in ("red", "blue"))
    synsets = np.array([(1, "n02119789"), (2, "n01440764")], dtype=[("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(meta := io.BytesIO(), {"synsets": synsets})
    archives = {
        "devkit_t12.tar.gz": {
            "k/data/meta.mat": meta.getvalue(),
            "k/data/ILSVRC2012_validation_ground_truth.txt": b"2\n1\n",
        },
        "img_val.tar": {"ILSVRC2012_val_00000002.JPEG": red, "ILSVRC2012_val_00000001.JPEG": blue},
        "img_train.tar": {"n02119789.tar": create_tar({"a.JPEG": red}), "n01440764.tar": create_tar({"b.JPEG": blue})},
    }
    for name, files in archives.items():
        Path(f"ILSVRC2012_{name}").write_bytes(create_tar(files))
    unpack_archives(Path(), Path("imagenet"))
    for samples in Dataset("imagenet").load_train_and_val():
        assert {samples.classes[samples.labels[i]]: samples.read_bytes(i) for i in (0, 1)} == {
            "tench": blue,
            "kit fox": red,
        }
