"""`OrtValue` and `IOBinding`: inputs and outputs in memory that the caller chooses."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from octet._arrays import TYPES, Array, dtype_of, to_array, to_tensor, type_name
from octet._errors import InvalidArgumentError, UnsupportedError
from octet._native import Tensor
from octet._options import RunOptions

if TYPE_CHECKING:
    from octet._session import InferenceSession

# A NumPy type, or ONNX's number for a type.
ElementType = DTypeLike | int
_FOUR_BIT_TYPES = (21, 22)


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"octet keeps tensors on the cpu, not on '{device_type}'")


def _type_number(element_type: ElementType) -> int:
    if not isinstance(element_type, int):
        return to_tensor(np.empty(0, element_type), "element_type").type
    # ONNX Runtime packs two 4-bit elements into a byte, and octet does not.
    if element_type not in TYPES or element_type in _FOUR_BIT_TYPES:
        raise UnsupportedError(f"octet cannot share memory of ONNX's element type {element_type}")
    return element_type


def _sizes(shape: Sequence[int]) -> list[int]:
    if any(size < 0 for size in shape):
        raise InvalidArgumentError(f"a tensor cannot have the shape {list(shape)}")
    return [int(size) for size in shape]


class OrtValue:
    """A tensor that a session can read or write in place. Make one with a class method."""

    def __init__(self, tensor: Tensor, writeable: bool = True) -> None:
        self._tensor = tensor
        self._writeable = writeable

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """Shares the array's memory if it is C-contiguous, and otherwise copies it."""
        _require_cpu(device_type)
        tensor = to_tensor(numpy_obj, "the array")
        is_shared = tensor.address == np.asarray(numpy_obj).ctypes.data
        return cls(tensor, not is_shared or np.asarray(numpy_obj).flags.writeable)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> "OrtValue":
        """Reads the array's bytes as elements of another type, such as bfloat16."""
        return cls.ortvalue_from_numpy(data.view(dtype_of(_type_number(onnx_element_type))))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> "OrtValue":
        """A new tensor of zeros."""
        zeros = np.zeros(_sizes(shape), dtype_of(_type_number(element_type)))
        return cls.ortvalue_from_numpy(zeros, device_type)

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    @classmethod
    def _at(cls, address: int, element_type: ElementType, shape: Sequence[int]) -> "OrtValue":
        number, sizes = _type_number(element_type), _sizes(shape)
        dtype = dtype_of(number)
        length = math.prod(sizes) * dtype.itemsize
        if length == 0:
            return cls.ortvalue_from_shape_and_type(sizes, number)
        if address <= 0 or address % dtype.itemsize:
            raise InvalidArgumentError(f"{address:#x} cannot be the address of {dtype} elements")
        # One byte, stretched: ctypes would make a class for each length that it is asked for.
        first = np.ctypeslib.as_array((ctypes.c_uint8 * 1).from_address(address))
        whole = np.lib.stride_tricks.as_strided(first, (length,), (1,))
        return cls(Tensor.view(number, whole.view(dtype).reshape(sizes)))

    def numpy(self) -> Array:
        """The same memory, not a copy."""
        array = to_array(self._tensor)
        array.flags.writeable = self._writeable
        return array

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Copies in as many elements of the same type."""
        source, target = np.asarray(data), self.numpy()
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise InvalidArgumentError(
                f"cannot update {target.size} elements of {target.dtype} "
                f"from {source.size} of {source.dtype}"
            )
        target[...] = source.reshape(target.shape)

    def data_ptr(self) -> int:
        return self._tensor.address

    def shape(self) -> list[int]:
        return self._tensor.shape

    def data_type(self) -> str:
        return type_name(self._tensor.type)

    def element_type(self) -> int:
        return self._tensor.type

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`, kept from run to run.

    One tensor may be bound as an input and as an output. A cache that the model only scatters into
    is then updated in place; any other result is copied there when the run has finished.
    """

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Tensor] = {}
        # In the order of binding. An output without the caller's memory is None until it is run.
        self._outputs: dict[str, OrtValue | None] = {}
        self._callers_memory: dict[str, Tensor] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: ArrayLike) -> None:
        """Shares the array's memory if it is C-contiguous, and otherwise copies it."""
        if name not in self._session._input_types:
            raise InvalidArgumentError(f"the model has no input '{name}'")
        self._inputs[name] = self._session._tensor(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The caller keeps the memory at `buffer_ptr` alive."""
        _require_cpu(device_type)
        self.bind_ortvalue_input(name, OrtValue._at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._session._place_of(name)
        if not ortvalue._writeable:
            raise InvalidArgumentError(f"output '{name}' cannot be bound to a read-only array")
        self._outputs[name] = ortvalue
        self._callers_memory[name] = ortvalue._tensor

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new tensor, of whatever shape it comes to."""
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._session._place_of(name)
            self._outputs[name] = None
            self._callers_memory.pop(name, None)
        elif element_type is None or shape is None:
            raise InvalidArgumentError(f"output '{name}' needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue._at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        values = [value for value in self._outputs.values() if value is not None]
        if len(values) < len(self._outputs):
            raise InvalidArgumentError("the outputs have no values until run_with_iobinding")
        return values

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._callers_memory.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing: there is no device to wait for."""

    def synchronize_outputs(self) -> None:
        """Does nothing: there is no device to wait for."""

    def _run(self, session: "InferenceSession", options: RunOptions | None) -> None:
        names, bound = list(self._outputs), self._callers_memory
        if not names:
            raise InvalidArgumentError("no output is bound")
        tensors = session._run(names, list(self._inputs.items()), options, bound)
        results = dict(zip(names, tensors, strict=True))
        for name, memory in bound.items():
            if (results[name].type, results[name].shape) != (memory.type, memory.shape):
                raise InvalidArgumentError(
                    f"output '{name}' is {_describe(results[name])}, "
                    f"but is bound to {_describe(memory)}"
                )
        for name, result in results.items():
            if name not in bound:
                self._outputs[name] = OrtValue(result)
            elif result.address != bound[name].address:
                bound[name].memory()[:] = result.memory()


def _describe(tensor: Tensor) -> str:
    return f"{type_name(tensor.type)} of shape {tensor.shape}"
