"""The PyTorch side of `side_by_side.py`. It reads a call as a line of JSON, and answers with one."""

import functools
import json
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers
import twin

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
Make = Callable[[Callable[[Any], Any], torch.dtype], Callable[[], Any]]  # from a compiler and a number format to a call
HOPELESS_SLOWDOWN = 3
WARM_UP_CALLS = 1 if DEVICE.type == "cpu" else 3  # CUDA graphs are recorded in the second or third
TRIAL_SECONDS = 3.0 if DEVICE.type == "cpu" else 0.5
calls: dict[str, Callable[[], Any]] = {}
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True  # as JAX does by default


def wait() -> None:
    if DEVICE.type != "cpu":
        torch.accelerator.synchronize()


def inferring(call: Callable[[], Any]) -> Callable[[], Any]:
    """Each answer is waited for, as ours is. Training steps are not."""
    return torch.inference_mode()(lambda: (call(), wait()))


def seconds(name: str, at_least: float = 0.0) -> float:
    """For one call."""
    started, count = time.perf_counter(), 0
    while not count or time.perf_counter() - started < at_least:
        calls[name]()
        count += 1
    wait()
    return (time.perf_counter() - started) / count


@functools.cache
def bfloat16_slowdown() -> float:
    """Of a linear layer, beside float32."""

    def linear(dtype: torch.dtype) -> float:
        square = torch.randn(1024, 1024, dtype=dtype, device=DEVICE)
        calls["linear"] = lambda: torch.nn.functional.linear(square, square)
        return min(seconds("linear", 0.2) for _ in range(3))

    return linear(torch.bfloat16) / linear(torch.float32)


def captured(steps: list[Callable[[], Any]]) -> Callable[[], None]:
    """Each whole step as one CUDA graph, on a stream of its own. Like our scanned step, it leaves Python out."""
    graphs = [(torch.cuda.CUDAGraph(), torch.cuda.Stream(), step) for step in steps]
    for graph, stream, step in graphs:
        wait()
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):
                step()
        with torch.cuda.graph(graph, stream=stream):
            step()

    def replay() -> None:
        for graph, stream, _ in graphs:
            with torch.cuda.stream(stream):
                graph.replay()

    return replay


def keep_fastest(name: str, make: Make, modes: list[str], capturable: Sequence[Make] = ()) -> dict[str, Any]:
    """Modes are eager or compiled, then float32 or bfloat16. On a GPU, compiling includes the model's CUDA graphs.

    `capturable` do the work of `make` between them, and are also tried as `captured`.
    """
    if bfloat16_slowdown() > HOPELESS_SLOWDOWN:  # such modes would take hours to lose
        modes = [mode for mode in modes if "bfloat16" not in mode] or modes
    if capturable and DEVICE.type == "cuda":
        modes = modes + [mode.replace("compiled", "captured") for mode in modes if "compiled" in mode]
    compile = functools.partial(torch.compile, mode="default" if DEVICE.type == "cpu" else "reduce-overhead")

    def start(mode: str) -> float:
        calls.clear()
        torch.compiler.reset()  # or earlier modes would use up the recompilations that it allows
        started, how, dtype = time.perf_counter(), mode.split("_")[0], getattr(torch, mode.split("_")[1])
        if how == "captured":
            calls[name] = captured([own(torch.compile, dtype) for own in capturable])
        else:
            calls[name] = make(compile if how == "compiled" else lambda f: f, dtype)
        for _ in range(WARM_UP_CALLS):
            seconds(name)
        return time.perf_counter() - started

    found = {mode: {"start_s": start(mode), "call_s": seconds(name, TRIAL_SECONDS)} for mode in modes}
    if (best := min(modes, key=lambda mode: found[mode]["call_s"])) != modes[-1]:
        start(best)
    machine = {"torch": torch.__version__, "device": DEVICE.type, "bfloat16_slowdown": bfloat16_slowdown()}
    return {"best": best, "modes": found} | machine


def autocast(dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def random_dinov2(folder: str, width: int) -> None:
    """With its tokens for one image, by which the other side checks itself."""
    torch.manual_seed(0)
    model = transformers.Dinov2Model(transformers.Dinov2Config(hidden_size=width, num_attention_heads=width // 64))
    model.eval().save_pretrained(folder)
    with torch.no_grad():
        pixels = torch.randn(1, 3, 224, 224)
        np.savez(
            f"{folder}/check.npz", pixels=pixels.permute(0, 2, 3, 1), tokens=model(pixels).last_hidden_state[:, 1:]
        )


def backbone(modes: list[str], folder: str, batch: int) -> dict[str, Any]:
    def make(compile: Any, dtype: torch.dtype) -> Callable[[], Any]:
        model = compile(transformers.Dinov2Model.from_pretrained(folder, dtype=dtype).to(DEVICE).eval())
        images = torch.randint(256, (batch, 3, 224, 224), dtype=torch.uint8, device=DEVICE)
        return inferring(lambda: model(((images / 255 - 0.45) / 0.22).to(dtype)))

    return keep_fastest("backbone", make, modes)


def optimising(
    parameters: list[torch.Tensor], loss: Callable[[], torch.Tensor], dtype: torch.dtype, ema: bool
) -> Callable[[], None]:
    optimiser = torch.optim.AdamW(parameters, 1e-4, fused=True, capturable=DEVICE.type == "cuda")
    averages = [parameter.detach().clone() for parameter in parameters] if ema else []

    def step() -> None:
        with autocast(dtype):
            value = loss()
        value.backward()
        optimiser.step()
        optimiser.zero_grad()
        if ema:
            with torch.no_grad():
                torch._foreach_lerp_(averages, parameters, 0.01)

    return step


def side_by_side(model: torch.nn.Module, seeds: int) -> tuple[Callable[..., torch.Tensor], list[torch.Tensor]]:
    """Copies of `model` as one function of inputs with a leading axis of seeds, and their stacked parameters."""
    stacked, _ = torch.func.stack_module_state([model] * seeds)
    mapped = torch.vmap(lambda own, *inputs: torch.func.functional_call(model, own, inputs))
    return lambda *inputs: mapped(stacked, *inputs), list(stacked.values())


def tuned_twin(
    modes: list[str], file: str, widths: list[int], batch: int, noise_draws: int, rows: int, seeds: int
) -> dict[str, Any]:
    given = dict(np.load(file))
    features = [torch.tensor(given[f"check.{name}"]).bfloat16() for name in twin.CAMERAS]
    others = [torch.tensor(given[f"check.{name}"]) for name in ("state", "noisy", "steps")]
    with torch.no_grad():
        predicted = twin.Twin(given, tuple(widths), 1)(features, *others).numpy()
    tables = [torch.randn(rows, *own.shape[1:], dtype=torch.bfloat16, device=DEVICE) for own in features]
    states, chunks = torch.randn(rows, 10, device=DEVICE), torch.randn(rows, 16, 7, device=DEVICE)

    def make(compile: Any, dtype: torch.dtype, seeds: int = 1) -> Callable[[], Any]:
        leading = (seeds,) if seeds > 1 else ()
        model = twin.Twin(given, tuple(widths), noise_draws).to(DEVICE)
        forward, parameters = side_by_side(model, seeds) if leading else (model, list(model.parameters()))
        forward = compile(forward)

        def loss() -> torch.Tensor:
            picked = torch.randint(rows, (*leading, batch), device=DEVICE)
            clean = chunks[picked.repeat_interleave(noise_draws, -1)]
            steps = torch.randint(100, clean.shape[:-2], device=DEVICE)
            noisy = 0.7 * clean + 0.7 * torch.randn_like(clean)
            seen = [table.index_select(0, picked.ravel()).unflatten(0, picked.shape) for table in tables]
            return torch.nn.functional.mse_loss(forward(seen, states[picked], noisy, steps), clean)

        return optimising(parameters, loss, dtype, ema=True)

    difference = float(np.abs(predicted - given["check.predicted"]).max() / np.abs(predicted).max())
    found = keep_fastest("tuned_twin", functools.partial(make, seeds=seeds), modes, capturable=[make] * seeds)
    return found | {"relative_difference": difference}


def lerobot(modes: list[str], batch: int, training: bool) -> dict[str, Any]:
    """LeRobot's default Diffusion Policy: a training step, or a chunk in 10 DDIM steps."""
    sampler = {} if training else {"noise_scheduler_type": "DDIM", "num_inference_steps": 10}
    sizes = []

    def make(compile: Any, dtype: torch.dtype) -> Callable[[], Any]:
        model = twin.diffusion.DiffusionModel(twin.diffusion_config(**sampler)).to(DEVICE).train(training)
        sizes.append(sum(parameter.numel() for parameter in model.parameters()))
        model.unet, model.rgb_encoder = compile(model.unet), torch.nn.ModuleList(map(compile, model.rgb_encoder))
        shapes = {
            "observation.state": (2, 10),
            "observation.images": (2, 2, 3, 224, 224),
            "action": (16, 7),
            "action_is_pad": (16,),
        }
        inputs = {key: torch.rand(batch, *shape, device=DEVICE) for key, shape in shapes.items()}
        if training:
            return optimising(list(model.parameters()), lambda: model.compute_loss(inputs), dtype, ema=False)
        model.to(dtype)
        return inferring(autocast(dtype)(lambda: model.generate_actions(inputs)))

    return keep_fastest("lerobot", make, modes) | {"parameters": sizes[0]}


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        function, arguments = json.loads(line)
        print(json.dumps(globals()[function](**arguments)), file=answers, flush=True)
