"""Our `gap` with a U-Net, written in PyTorch on LeRobot's modules, and loaded with our weights."""

import importlib.util
import sys
import types
from typing import Any

import numpy as np
import torch
from torch import nn

CAMERAS = ("image", "wrist_image")
NATIVE_BFLOAT16 = torch.accelerator.is_available() or torch.cpu._is_avx512_bf16_supported()


def lerobot_diffusion() -> Any:
    """Without LeRobot's other policies, which its package imports with all that they need."""
    sys.modules["lerobot.policies"] = package = types.ModuleType("lerobot.policies")
    package.__path__ = [f"{importlib.util.find_spec('lerobot').submodule_search_locations[0]}/policies"]
    return importlib.import_module("lerobot.policies.diffusion.modeling_diffusion")


diffusion = lerobot_diffusion()


def diffusion_config(**settings: Any) -> Any:
    from lerobot.configs.types import FeatureType, PolicyFeature

    inputs = {f"observation.images.{name}": PolicyFeature(FeatureType.VISUAL, (3, 224, 224)) for name in CAMERAS}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (10,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (7,))}
    settings |= {"horizon": 16, "n_action_steps": 8, "pretrained_backbone_weights": None}  # our chunks, random weights
    return diffusion.DiffusionConfig(input_features=inputs, output_features=outputs, device="cpu", **settings)


class Adapter(nn.Module):
    def __init__(self, channels: int, bottleneck: int, width: int, keypoints: int):
        super().__init__()
        self.neck, self.maps = nn.Linear(channels, bottleneck), nn.Conv2d(width, keypoints, 1)
        self.conv = nn.Conv2d(bottleneck, width, 3, padding=1)
        axis = (torch.arange(16) + 0.5) / 8 - 1
        self.register_buffer("centres", torch.cartesian_prod(axis, axis).flip(1))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        # As in ours, the cached features are multiplied as they are where the hardware can.
        with torch.autocast(features.device.type, torch.bfloat16, enabled=NATIVE_BFLOAT16):
            grid = self.neck(features if NATIVE_BFLOAT16 else features.float())
        maps = self.maps(self.conv(grid.float().permute(0, 3, 1, 2)).relu())
        return (maps.flatten(2).float().softmax(-1) @ self.centres).flatten(1)


class Twin(nn.Module):
    def __init__(self, weights: dict[str, np.ndarray], widths: tuple[int, ...], noise_draws: int):
        super().__init__()
        self.weights, self.noise_draws = weights, noise_draws
        at = f"adapters.{CAMERAS[0]}.params"
        sizes = *weights[f"{at}.neck.kernel"].shape, *weights[f"{at}.pooler.maps.kernel"].shape
        self.adapters = nn.ModuleList(Adapter(*sizes) for _ in CAMERAS)
        config = diffusion_config(down_dims=widths, diffusion_step_embed_dim=widths[0])
        self.unet = diffusion.DiffusionConditionalUnet1d(config, global_cond_dim=4 * sizes[-1] + 10)
        with torch.no_grad():
            self.load()

    def copy(self, module: nn.Module, name: str) -> None:
        ours = torch.tensor(self.weights.get(f"{name}.kernel", self.weights.get(f"{name}.scale")))
        if isinstance(module, nn.Conv1d | nn.Conv2d):
            ours = ours.reshape(*module.kernel_size, module.in_channels, -1).movedim((-1, -2), (0, 1))
        module.weight.copy_(ours.T if isinstance(module, nn.Linear) else ours)
        module.bias.copy_(torch.tensor(self.weights[f"{name}.bias"]))

    def copy_block(self, block: nn.Module, name: str) -> None:
        self.copy(block.block[0], f"{name}.Conv_0.taps")
        self.copy(block.block[1], f"{name}.GroupNorm_0")

    def load(self) -> None:
        for camera, adapter in zip(CAMERAS, self.adapters, strict=True):
            for module, name in (
                (adapter.neck, "neck"),
                (adapter.conv, "pooler.conv.taps"),
                (adapter.maps, "pooler.maps"),
            ):
                self.copy(module, f"adapters.{camera}.params.{name}")
        unet, at = self.unet, "head.params"
        self.copy(unet.diffusion_step_encoder[1], f"{at}.Dense_1")
        self.copy(unet.diffusion_step_encoder[3], f"{at}.Dense_0")
        levels = [*unet.down_modules, unet.mid_modules, *unet.up_modules]
        for number, block in enumerate(block for level in levels for block in level[:2]):
            self.copy(block.cond_encoder[1], f"{at}.FilmBlock_{number}.Dense_0")
            self.copy_block(block.conv1, f"{at}.FilmBlock_{number}.ConvBlock_1")
            self.copy_block(block.conv2, f"{at}.FilmBlock_{number}.ConvBlock_0")
            if isinstance(block.residual_conv, nn.Conv1d):
                self.copy(block.residual_conv, f"{at}.FilmBlock_{number}.Pointwise_0")
        for number, (down, up) in enumerate(zip(unet.down_modules, unet.up_modules, strict=False)):
            self.copy(down[2], f"{at}.Conv_{number}.taps")
            pairs = torch.tensor(self.weights[f"{at}.Upsample_{number}.Dense_0.kernel"])
            up[2].weight.copy_(torch.stack([tap for half in pairs.chunk(2)[::-1] for tap in half.chunk(2, 1)], -1))
            up[2].bias.copy_(torch.tensor(self.weights[f"{at}.Upsample_{number}.bias"]))
        self.copy_block(unet.final_conv[0], f"{at}.ConvBlock_0")
        self.copy(unet.final_conv[1], f"{at}.Pointwise_0")

    def forward(
        self, features: list[torch.Tensor], state: torch.Tensor, noisy: torch.Tensor, steps: torch.Tensor
    ) -> torch.Tensor:
        condition = torch.cat([*(adapter(own) for adapter, own in zip(self.adapters, features, strict=True)), state], 1)
        return self.unet(noisy, steps, condition.repeat_interleave(self.noise_draws, 0))
