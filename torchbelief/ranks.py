"""Data-parallel training: each process of torchrun takes its part of every batch."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
import torch.distributed as dist
from torch import Tensor

_place: ContextVar[tuple[int, int]] = ContextVar("place", default=(0, 1))


@contextmanager
def data_parallel() -> Iterator[int]:
    """Inside this block, the processes that torchrun started share the steps of `fit`.

    Each must fit the same estimator on the same table, and each gets the same model. It yields
    this process's rank. Without torchrun it changes nothing, and the rank is 0.
    """
    starts = not dist.is_initialized()
    if starts and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield 0
        return
    if starts:
        dist.init_process_group("gloo")
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    token = _place.set((dist.get_rank(), dist.get_world_size()))
    try:
        yield dist.get_rank()
    finally:
        _place.reset(token)
        if starts:
            dist.destroy_process_group()


def place() -> tuple[int, int]:
    """This process's rank, and how many share the work."""
    return _place.get()


def means(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Over the processes, in one message."""
    if (n_ranks := place()[1]) == 1:
        return tensors
    flat = torch.cat([own.detach().flatten() for own in tensors])
    dist.all_reduce(flat)
    parts = (flat / n_ranks).split([own.numel() for own in tensors])
    return [part.view(own.shape).to(own.dtype) for part, own in zip(parts, tensors, strict=True)]


def mean_value(tensor: Tensor) -> Tensor:
    """The mean over the processes, with this one's gradient; the gradients are averaged later."""
    return tensor if place()[1] == 1 else means([tensor])[0] + (tensor - tensor.detach())


def agreed(seed: int) -> int:
    """The first process's."""
    seeds = [seed]
    if place()[1] > 1:
        dist.broadcast_object_list(seeds)
    return seeds[0]


def check_same(*parts: object) -> None:
    if (n_ranks := place()[1]) == 1:
        return
    digest, found = hashlib.sha256(), [""] * n_ranks
    for part in parts:
        digest.update(
            part.numpy(force=True).tobytes() if isinstance(part, Tensor) else repr(part).encode()
        )
    dist.all_gather_object(found, digest.hexdigest())
    if len(set(found)) > 1:
        raise ValueError(
            "in data_parallel, each process must fit the same model on the whole table"
        )
