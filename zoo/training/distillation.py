"""Distillation (Hinton et al., arXiv 1503.02531): the teacher sees the same augmented images as the student."""

import torch
from torch import Tensor

from zoo.config import DistilConfig
from zoo.data.rng import RngStream, create_rng, seed_torch_rng
from zoo.device import DeviceContext
from zoo.errors import ZooError
from zoo.inference.predictor import Predictor
from zoo.kernels import enable_kernels
from zoo.preprocess import Normalizer, resize_batch
from zoo.training.teacher_models import TeacherModel
from zoo.weights import ModelMetadata


class Teacher(Predictor):
    """Computes logits for the student's classes. If `needs_adaptation`, its head is new and untrained."""

    def __init__(
        self,
        config: DistilConfig,
        source: TeacherModel,
        student_metadata: ModelMetadata,
        student_image_size: int,
        seed: int,
        device_context: DeviceContext,
    ) -> None:
        classes = student_metadata.classes
        self.config, self.device_context = config, device_context
        with seed_torch_rng(create_rng(seed, RngStream.TEACHER)):
            # Classes match by name. The logits of a teacher's additional classes are dropped.
            self.needs_adaptation = not set(classes) <= set(source.classes)
            self.model = source.replace_head(classes) if self.needs_adaptation else source.network
        teacher_classes = classes if self.needs_adaptation else source.classes
        self._class_indices = torch.tensor(list(map(teacher_classes.index, classes)), device=device_context.device)
        enable_kernels(device_context.move_model(self.model)).eval()

        default_size = source.preprocess.image_size
        if source.has_fixed_size and config.image_size not in (None, default_size):
            raise ZooError(
                f"distil.image_size is {config.image_size}, but {config.teacher} accepts only {default_size} px. "
                "Set it to null."
            )
        if self.needs_adaptation and not source.has_fixed_size:
            default_size = min(default_size, student_image_size * 5 // 4)
        self.image_size = config.image_size or default_size
        self.source_preprocess = source.preprocess
        """Has the teacher's mean and standard deviation; `preprocess` has the student's crop."""
        self._normalize = Normalizer(source.preprocess, device_context)
        super().__init__(classes, student_metadata.preprocess.at_size(self.image_size), student_metadata)

    def predict_logits(self, images: Tensor) -> Tensor:
        return self.compute_logits(images).cpu()

    @torch.no_grad()
    def compute_logits(self, pixels: Tensor) -> Tensor:
        """Return logits on the device, for square images of any size with values from 0 to 255."""
        with self.device_context.autocast():
            logits = self.model(resize_batch(self._normalize(pixels), self.image_size))
        return logits.float()[:, self._class_indices]
