"""One training step, from a loaded batch to updated weights."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from zoo.data.augmentation import AugmentationParameters, TrainAugmentation
from zoo.data.loader import Batch
from zoo.device import DeviceContext
from zoo.distributed import SINGLE_PROCESS, DistributedContext
from zoo.kernels import enable_kernels, run_with_kernels
from zoo.models import Network
from zoo.preprocess import Normalizer, Preprocess, resize_batch
from zoo.training.compilation import CompiledForward, select_sizes_to_compile
from zoo.training.cuda_graph import CudaGraphRunner
from zoo.training.distillation import Teacher
from zoo.training.ema import ModelEma
from zoo.training.gradient_buffer import GradientBuffer
from zoo.training.losses import DistillationTarget, compute_loss
from zoo.training.optim.factory import create_optimizers, load_optimizer_state
from zoo.training.optim.learning_rate import ScaledLearningRate, set_learning_rate
from zoo.training.schedule import Schedule


class TrainStep:
    """Owns everything that a step updates: the model, its optimizers, the loss scaler and the EMA.

    `batch_size` is the total over all processes. `preprocess` supplies the model's mean and standard deviation.

    On CUDA a step is two graphs, one that computes the gradients and one that applies them. The all-reduce between
    them is not captured, because a captured one would wait forever for a dead process.
    """

    def __init__(
        self,
        model: nn.Module,
        schedule: Schedule,
        batch_size: int,
        preprocess: Preprocess,
        device_context: DeviceContext,
        *,
        augmentation: TrainAugmentation | None = None,
        teacher: Teacher | None = None,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.model = enable_kernels(device_context.move_model(model)).train()
        distributed.broadcast_tensors(self.model.state_dict().values())
        self.schedule = schedule
        self.batch_size = batch_size
        self.device_context = device_context
        self.teacher = teacher
        self.ema = ModelEma(self.model, schedule.train.ema_decay)
        self.learning_rate = ScaledLearningRate.from_config(schedule.optim, batch_size)
        self._augmentation = augmentation
        self._normalize = Normalizer(preprocess, device_context)
        self._optimizers = create_optimizers(self.model, schedule.optim, self.learning_rate.peak, device_context)
        self._scaler = torch.amp.GradScaler(device_context.device.type, enabled=device_context.precision == "fp16")
        self._gradients = GradientBuffer(self.model, distributed)
        self.shard_size = math.ceil(batch_size / distributed.world_size)
        # BatchNorm needs two images per micro-batch, also when a tiny dataset has reduced the batch size.
        self._micro_batch_count = min(
            math.ceil(schedule.train.accumulation / distributed.world_size), batch_size // distributed.world_size // 2
        )
        self.micro_batch_size = math.ceil(self.shard_size / self._micro_batch_count)
        self.max_input_size = self.get_input_size(schedule.total_steps - 1)
        self.fused = bool(schedule.train.fused)
        """Whether to use the fused kernels. It must not change after the first step."""
        self._unfused_forward = CompiledForward(self.model, select_sizes_to_compile(schedule, device_context))

        # Not all timm models can be captured.
        self._gradient_graph = CudaGraphRunner(device_context.device, enabled=isinstance(model, Network))
        self._update_graph = CudaGraphRunner(device_context.device)
        self._captures_preprocessing = (augmentation is None or augmentation.can_capture) and (
            teacher is None or isinstance(teacher.model, Network)
        )

    def __call__(self, step: int, batch: Batch) -> Tensor:
        """Train on this process's shard of a batch, and return that shard's term of the batch's mean loss.

        The loss stays on the device, so that the host does not wait for it.
        """
        augmentation_parameters = self._augmentation.draw_parameters(step, batch) if self._augmentation else ()
        arguments: tuple[Any, ...] = self.schedule.get_image_size(step), *batch, *augmentation_parameters
        if self._captures_preprocessing:
            loss = self._gradient_graph(lambda *args: self._compute_gradients(*self._prepare_inputs(*args)), *arguments)
        else:
            loss = self._gradient_graph(self._compute_gradients, *self._prepare_inputs(*arguments))
        self._gradients.all_reduce()

        factor = self.schedule.get_learning_rate_factor(step)
        for optimizer in self._optimizers:
            set_learning_rate(optimizer, optimizer.defaults["lr"] * factor, self.device_context.device)
        self.ema.set_step(step)
        self._update_graph(self._update_weights)
        return loss.clone()

    def create_micro_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the model's input and the labels for the first micro-batch, at the final size and unaugmented."""
        images, labels = (tensor[: self.micro_batch_size] for tensor in batch)
        return resize_batch(self._normalize(images), self.schedule.final_image_size), labels

    def get_input_size(self, step: int) -> int:
        """Return the crop size to load. A teacher gets its own size, also while the student's is smaller."""
        return max(self.schedule.get_image_size(step), self.teacher.image_size if self.teacher else 0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "scaler": self._scaler.state_dict(),
            "average": self.ema.state_dict(),
            "teacher": self.teacher.model.state_dict() if self.teacher else {},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for optimizer, optimizer_state in zip(self._optimizers, state["optimizers"], strict=True):
            load_optimizer_state(optimizer, optimizer_state)
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self.ema.load_state_dict(state["average"])
        if self.teacher:
            self.teacher.model.load_state_dict(state["teacher"])

    def _prepare_inputs(self, image_size: int, pixels: Tensor, labels: Tensor, *parameters: Any) -> tuple[Tensor, ...]:
        """Return the model's input, the targets and, with a teacher, its logits."""
        targets = labels
        if self._augmentation:
            pixels, targets = self._augmentation.apply(Batch(pixels, labels), AugmentationParameters(*parameters))
        if self.teacher:
            return resize_batch(self._normalize(pixels), image_size), targets, self.teacher.compute_logits(pixels)
        return self._normalize(pixels, self.device_context.dtype), targets

    def _compute_gradients(self, *inputs: Tensor) -> Tensor:
        micro_batches = zip(*(tensor.tensor_split(self._micro_batch_count) for tensor in inputs), strict=True)
        with self._gradients.collect_gradients():
            return torch.stack([self._backpropagate(*micro_batch) for micro_batch in micro_batches]).sum()

    def _backpropagate(self, images: Tensor, targets: Tensor, teacher_logits: Tensor | None = None) -> Tensor:
        with self.device_context.autocast():
            logits = run_with_kernels(self.model, images, fused=True) if self.fused else self._unfused_forward(images)
        distillation_target = None
        if self.teacher and teacher_logits is not None:
            distillation_target = DistillationTarget(teacher_logits, self.teacher.config)
        loss = compute_loss(logits.float(), targets, self.schedule.train.label_smoothing, distillation_target)
        loss = loss * (len(images) / self.batch_size)
        self._scaler.scale(loss).backward()
        return loss.detach()

    def _update_weights(self) -> None:
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()
        self.ema.update()
