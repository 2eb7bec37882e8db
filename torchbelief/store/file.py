"""The container: tensors, a JSON description, a version and a checksum."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchbelief.devices import as_device
from torchbelief.files import replacing
from torchbelief.store.values import MODELS, Decoder, Encoder, is_model

FORMAT = "torchbelief"
VERSION = 1


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or a rule module. A failure leaves an existing file whole."""
    if not is_model(model):
        raise TypeError(
            f"cannot save a {type(model).__name__}; a model file holds one of {', '.join(MODELS)}"
        )
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    encoder = Encoder()
    description = json.dumps(encoder.encode(model))
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "model": description,
        "sha256": _checksum(description, encoder.tensors),
    }
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(encoder.tensors, metadata))


def load(path: str | os.PathLike[str], device: Any = "cpu") -> Any:
    """Read what `save` wrote, onto `device`, wherever it was fitted. The file runs no code.

    Raises
    ------
    ValueError
        If the file is damaged, is not a torchbelief model, or comes from a newer release.
    """
    target = as_device(device)
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no model file {path}")
    try:
        with safetensors.safe_open(path, "pt", "cpu") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is damaged, or is not a torchbelief model file ({error})"
        ) from None
    description = metadata.get("model", "")
    if metadata.get("sha256") != _checksum(description, tensors):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    try:
        model = Decoder(tensors).decode(json.loads(description))
        if not is_model(model):
            raise TypeError("it holds no model")
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or was not written by torchbelief ({error})"
        ) from error
    if not isinstance(model, BaseEstimator):
        return model.to(target)
    if hasattr(model, "module_"):
        model.module_.to(target)
    if "device" in model.get_params() and str(model.device or "cpu") != str(device):
        model.set_params(device=device)
    return model


def _check_format(metadata: dict[str, str], path: str | os.PathLike[str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} is a safetensors file, but not a torchbelief model")
    version = metadata.get("version", "")
    if not version.isdecimal() or int(version) < 1:
        raise ValueError(f"{path} is damaged: its format version is {version!r}")
    if int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, from a newer torchbelief; this one reads up to "
            f"version {VERSION}. Upgrade torchbelief to open it"
        )


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
