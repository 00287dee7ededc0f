"""Runs an operator's CPU kernel on device memory, as asynchronously as a GPU would run its own.

A call has two halves. The caller rehearses the operator on zeros, which checks the arguments and tells the shapes of
the outputs; it allocates those and returns. The stream later runs the operator on the real memory. So the caller
waits only when the shapes depend on the values, as it must on a GPU.

The queued half holds addresses and no CUDA tensor, as a real kernel does: the caching allocator sees the usual
lifetimes, and a stream's thread never calls it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import streams

Arguments = dict[str, Any]
_CPU = torch.device("cpu")
# Besides scalars, the arguments that a CUDA operator accepts from the CPU.
_MAY_BE_ON_THE_HOST = ("indices", "scalars", "input_lengths", "target_lengths")


def run(operator: torch._ops.OpOverload, /, *positional: Any, **named: Any) -> Any:
    arguments = {**dict(zip((argument.name for argument in operator._schema.arguments), positional)), **named}
    with torch._C.DisableTorchFunction():
        device = _device_of(arguments)
        _wrap_numbers(operator, arguments)
        seed = _draw_seed(operator, arguments, device)

        def call(on_cpu: Arguments) -> Any:
            if "device" in on_cpu:
                on_cpu = {**on_cpu, "device": _CPU}
            if seed is not None:
                on_cpu = {**on_cpu, "generator": torch.Generator().manual_seed(seed)}
            return operator(**on_cpu)

        doubles, rehearsed = _rehearse(operator, call, arguments, device)
        outputs, fresh = _allocate_outputs(arguments, doubles, rehearsed, device)
        inputs = _map_tensors(lambda tensor: _host_view(tensor) if tensor.is_cuda else tensor.clone(), arguments)

        def kernel() -> None:
            for target, result in zip(fresh, _tensors_in(call(inputs))):
                if target is not None:
                    target.copy_(result)

        streams.launch(device, kernel)
        if operator._schema.name.startswith("aten::_foreach_") and operator._schema.name.endswith("_"):
            torch.autograd.graph.increment_version(arguments["self"])  # PyTorch leaves this to those kernels
        return outputs


def _wrap_numbers(operator: torch._ops.OpOverload, arguments: Arguments) -> None:
    """The dispatcher hands the 2 of `x % 2` over as a number, and most operators take it back only as a tensor."""
    if torch._C._should_allow_numbers_as_tensors(operator._schema.name.partition("::")[2]):
        return
    for argument in operator._schema.arguments:
        value = arguments.get(argument.name)
        if isinstance(value, (int, float, complex)) and str(argument.type) in ("Tensor", "Optional[Tensor]"):
            operand = next(_tensors_in(arguments))
            arguments[argument.name] = torch.scalar_tensor(value, dtype=torch.result_type(operand, value), device=_CPU)


def _rehearse(
    operator: torch._ops.OpOverload, call: Callable[[Arguments], Any], arguments: Arguments, device: torch.device
) -> tuple[Arguments, Any]:
    """Returns CPU doubles of the arguments, and what the operator makes of them."""
    if not _needs_values(operator, arguments):
        doubles = _map_tensors(lambda tensor: _zeros_like(tensor) if tensor.is_cuda else tensor.clone(), arguments)
        try:
            return doubles, call(doubles)
        except (RuntimeError, IndexError, ValueError):
            pass  # Zeros may be to blame, as in an integer division. If not, the real values raise it again.
    torch.cuda.current_stream(device).synchronize()
    doubles = _map_tensors(lambda tensor: (_host_view(tensor) if tensor.is_cuda else tensor).clone(), arguments)
    return doubles, call(doubles)


def _needs_values(operator: torch._ops.OpOverload, arguments: Arguments) -> bool:
    if "indices" in arguments and operator._schema.name in ("aten::index", "aten::_index_put_impl_"):
        masks = [index for index in _tensors_in(arguments["indices"]) if index.dtype in (torch.bool, torch.uint8)]
        values = arguments.get("values")
        is_masked_fill = values is not None and values.numel() == 1 and not values.is_cuda
        return any(mask.is_cuda for mask in masks) and not is_masked_fill
    if arguments.get("output_size") is not None:
        return False
    return torch.Tag.dynamic_output_shape in operator.tags or torch.Tag.data_dependent_output in operator.tags


def _allocate_outputs(
    arguments: Arguments, doubles: Arguments, rehearsed: Any, device: torch.device
) -> tuple[Any, list[torch.Tensor | None]]:
    """Returns the operator's outputs, and for each tensor among them a host view, or None if it is an argument."""
    originals = {}
    for double, original in zip(_tensors_in(doubles), _tensors_in(arguments)):
        originals[id(double)] = original
        if double.shape != original.shape:  # An `out=` argument.
            original.resize_(double.shape)

    fresh: list[torch.Tensor | None] = []

    def output_for(result: torch.Tensor) -> torch.Tensor:
        if id(result) in originals:
            fresh.append(None)
            return originals[id(result)]
        output = torch.empty_like(result, device=device)
        fresh.append(_host_view(output))
        return output

    return _map_tensors(output_for, rehearsed), fresh


def _draw_seed(operator: torch._ops.OpOverload, arguments: Arguments, device: torch.device) -> int | None:
    """Advances the CUDA generator as a kernel would, so that seeding it and restoring its state keep their meaning."""
    if not any(argument.name == "generator" for argument in operator._schema.arguments):
        return None
    generator = arguments.get("generator") or torch.cuda.default_generators[device.index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return hash((generator.initial_seed(), offset)) % 2**32


def _device_of(arguments: Arguments) -> torch.device:
    devices = {tensor.device for tensor in _tensors_in(arguments) if tensor.is_cuda}
    devices.update(
        tensor.device
        for name, value in arguments.items()
        for tensor in _tensors_in(value)
        if tensor.dim() > 0 and name not in _MAY_BE_ON_THE_HOST
    )
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {sorted(map(str, devices))}")
    device = devices.pop() if devices else arguments["device"]
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def _span(tensor: torch.Tensor) -> int:
    """The number of elements from a tensor's first to its last."""
    if tensor.numel() == 0:
        return 0
    return 1 + sum(int((size - 1) * stride) for size, stride in zip(tensor.shape, tensor.stride()))


def _zeros_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros(_span(tensor), dtype=tensor.dtype, device=_CPU).as_strided(tensor.shape, tensor.stride())


def _host_view(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor over the same memory, which it does not keep alive."""
    if tensor.numel() == 0:
        return _zeros_like(tensor)
    if tensor.untyped_storage().nbytes() == 0:
        raise RuntimeError("The tensor has elements, but its storage has been freed")
    size = _span(tensor) * tensor.element_size()
    storage = torch._C._construct_storage_from_data_pointer(streams.backing_of(tensor.data_ptr()), _CPU, size)
    view = torch.empty(0, dtype=tensor.dtype, device=_CPU).set_(storage, 0, tensor.shape, tensor.stride())
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def _map_tensors(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {name: _map_tensors(function, item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_map_tensors(function, item) for item in value)
    return value
