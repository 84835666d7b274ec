"""Models and data sets, in the forms that the quantizer reads."""

import os
import pickle
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Protocol

from numpy.typing import ArrayLike

from octet import _native
from octet._errors import Error, InvalidArgumentError
from octet._options import Limits, SessionOptions
from octet._scratch import nameless_file
from octet._session import Feed, FilePath, InferenceSession
from octet._vision import Config, make_recipe


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Model = FilePath | bytes | ModelProto
Sample = Feed | ArrayLike
Data = FilePath | Iterable[Sample]
_Feeds = list[tuple[str, _native.Tensor]]


def model_file(model: Model, scratch: ExitStack) -> Path:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    return nameless_file(model if isinstance(model, bytes) else model.SerializeToString(), scratch)


class SampleSource:
    """Makes samples for one model. They are valid until `scratch` is closed."""

    def __init__(
        self, model: Path, preprocessing: Config | None, limits: Limits, scratch: ExitStack
    ) -> None:
        self._model = model
        self._preprocessing = preprocessing
        self._limits = limits
        self._scratch = scratch
        self._read_images = False

    @cached_property
    def _session(self) -> InferenceSession:
        options = SessionOptions(intra_op_num_threads=1, optimize=False, limits=self._limits)
        return InferenceSession(self._model, options)

    @cached_property
    def _recipe(self) -> _native.Recipe:
        return make_recipe(self._session, self._preprocessing, {})

    def metadata(self) -> dict[str, str]:
        """The recipe, if one was given or used, for the quantized model to carry."""
        is_known = self._read_images or self._preprocessing is not None
        return {_native.PREPROCESSING_KEY: self._recipe.to_json()} if is_known else {}

    def open(self, data: Data) -> _native.Samples:
        if isinstance(data, str | os.PathLike):
            return self._open_folder(data)
        if isinstance(data, Mapping):
            raise InvalidArgumentError("expected an iterable of feeds, but got a single feed")
        if isinstance(data, Sequence):
            return _native.Samples.from_reader(len(data), lambda i: self._feeds(data[i]))
        return self._spool(data)

    def _feeds(self, sample: Sample) -> _Feeds:
        if isinstance(sample, Mapping):
            return self._session._tensors(sample)
        inputs = self._session.get_inputs()
        if len(inputs) != 1:
            raise InvalidArgumentError(f"with {len(inputs)} inputs, each sample must be a dict")
        return self._session._tensors({inputs[0].name: sample})

    def _open_folder(self, folder: FilePath) -> _native.Samples:
        images = _native.find_images(folder)
        tensors = _native.Samples.from_npy(folder, self._session._session)
        if bool(images) == bool(tensors):
            raise InvalidArgumentError(f"{folder} must hold either images or .npy files")
        if tensors:
            return tensors
        self._read_images = True
        recipe, session = self._recipe, self._session._session
        unreadable = set()

        def read(index: int) -> _Feeds:
            if index not in unreadable:
                try:
                    return _native.image_feeds(session, recipe.from_file(images[index]))
                except Error as error:
                    unreadable.add(index)
                    warnings.warn(f"skipped {error}", stacklevel=1)
            return []

        return _native.Samples.from_reader(len(images), read)

    def _spool(self, data: Iterable[Sample]) -> _native.Samples:
        """Each sample is read several times, so an iterator's go to a temporary file."""
        file = self._scratch.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        offsets = []
        for sample in data:
            offsets.append(file.tell())
            pickle.dump(dict(sample) if isinstance(sample, Mapping) else sample, file)

        def read(index: int) -> _Feeds:
            file.seek(offsets[index])
            return self._feeds(pickle.load(file))

        return _native.Samples.from_reader(len(offsets), read)
