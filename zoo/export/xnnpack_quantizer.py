"""ExecuTorch's XNNPACK quantizer, configured for these networks. Requires the executorch extra."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from torch import Tensor, fx, nn
from torchao.quantization.pt2e import PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

_ANNOTATION = "quantization_annotation"


class _Relu6Quantizer(XNNPACKQuantizer):  # type: ignore[misc]
    def annotate(self, model: fx.GraphModule) -> fx.GraphModule:
        """Observe after ReLU6. The base class observes before it, which leaves most of the 256 levels unused."""
        for node in super().annotate(model).graph.nodes:
            if node.target in (torch.ops.aten.hardtanh.default, torch.ops.aten.hardtanh_.default):
                conv, clip = node.args[0].meta[_ANNOTATION], node.meta[_ANNOTATION]
                clip.input_qspec_map, clip.output_qspec, conv.output_qspec = {}, conv.output_qspec, None
        return model


def quantize_for_xnnpack(module: nn.Module, calibration_batches: Sequence[Tensor]) -> nn.Module:
    config = get_symmetric_quantization_config(is_per_channel=True)
    # The default minimum scale is too large for the first convolution, whose weights are divided by 255 * std.
    weight_spec = replace(config.weight, observer_or_fake_quant_ctr=PerChannelMinMaxObserver.with_args(eps=2**-20))
    observed = prepare_pt2e(module, _Relu6Quantizer().set_global(replace(config, weight=weight_spec)))
    with torch.no_grad():
        for image in (image for batch in calibration_batches for image in batch.split(1)):
            observed(image.float().contiguous())
    return convert_pt2e(observed)
