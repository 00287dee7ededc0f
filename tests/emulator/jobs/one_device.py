"""Checks numerics in one process. Run it without --numerics."""

import copy
import threading
from pathlib import Path

import pytest
import torch
from torch import nn
from whyhang_emulator import libraries, streams
from whyhang_emulator.numerics import cpu_numerics

device = torch.device("cuda", 1)


def only_the_stand_ins_are_mapped() -> None:
    mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    for name in ("libcudart.", "libcublas.", "libcublasLt.", "libnccl.", "libcupti."):
        if name == "libcupti." and not libraries.path_of("cupti").exists():
            continue
        (library,) = (path for path in mapped if path.name.startswith(name))
        assert library.with_name("libemulator_core.so").exists()


def without_numerics_only_fills_run() -> None:
    for dtype in (torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.int64):
        assert torch.ones(3, dtype=dtype, device=device).tolist() == [1, 1, 1]
    values = torch.ones(2, 2, device=device)
    assert values.add_(nn.Linear(2, 2).to(device)(values)).tolist() == [[1, 1], [1, 1]]
    streams.require_kernel_results(True)
    with pytest.raises(RuntimeError, match="not supported by the emulator"):
        values.add_(1)


def a_transformer_matches_the_cpu() -> None:
    torch.manual_seed(0)
    on_cpu = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True), nn.RMSNorm(8))
    on_device = copy.deepcopy(on_cpu).to(device)
    inputs = torch.randn(2, 3, 8)
    on_cpu(inputs)[..., 0].sum().backward()
    on_device(inputs.to(device))[..., 0].sum().backward()
    for expected, actual in zip(on_cpu.parameters(), on_device.parameters()):
        torch.testing.assert_close(actual.grad.cpu(), expected.grad)


def numbers_mix_with_tensors() -> None:
    values = torch.arange(4, device=device)
    assert (values % 2 + (values & 2) + 2**values + values / 2).tolist() == [1, 3.5, 7, 12.5]


def the_host_runs_ahead_of_a_stuck_stream() -> None:
    model = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    release = threading.Event()
    streams.launch(device, release.wait)
    with torch.autocast("cuda", torch.bfloat16):
        scores = model(torch.randint(5, (6,), device=device))
        loss = nn.functional.cross_entropy(scores, torch.randint(2, (6,), device=device))
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    assert not torch.cuda.current_stream(device).query()
    release.set()
    assert loss.item() > 0


def random_numbers_follow_the_cuda_generator() -> None:
    def draw() -> object:
        return nn.functional.dropout(torch.randn(16, device=device)).tolist()

    cpu_state = torch.get_rng_state()
    torch.cuda.manual_seed_all(1)
    first, second = draw(), draw()
    torch.cuda.manual_seed_all(1)
    assert draw() == first != second
    assert torch.equal(torch.get_rng_state(), cpu_state)


def mistakes_are_reported() -> None:
    values = torch.ones(2, device=device)
    with pytest.raises(RuntimeError, match="must match"):
        values + torch.ones(3, device=device)
    with pytest.raises(RuntimeError, match="same device"):
        values + torch.ones(2)
    out_of_range = values[torch.tensor([2], device=device)]
    with pytest.raises(RuntimeError, match="device-side assert"):
        out_of_range.item()


only_the_stand_ins_are_mapped()
with cpu_numerics():
    a_transformer_matches_the_cpu()
    numbers_mix_with_tensors()
    the_host_runs_ahead_of_a_stuck_stream()
    random_numbers_follow_the_cuda_generator()
without_numerics_only_fills_run()
with cpu_numerics():
    mistakes_are_reported()  # Last, since it leaves the device failed.
