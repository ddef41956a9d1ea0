"""A Python function as an XLA custom call. The structures are those of xla/ffi/api/c_api.h, version 0.3.

JAX's own callbacks belong to the module that they were lowered in, so a partitioned program cannot use them.
"""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import jax

VERSION = 0, 3
_METADATA, _INTERNAL_ERROR = 1, 13
_REPLAYABLE = 1  # the trait that lets XLA capture a call's launches in a CUDA graph, and then leave the call out

# Takes the call's one string attribute, its operands' and results' addresses, and on a GPU its stream.
Handler = Callable[[bytes, list[int], int | None], None]

_registered: list[object] = []  # XLA holds only their addresses


def _struct(**fields: Any) -> Any:
    """Each starts with its size."""
    return type("Struct", (Structure,), {"_fields_": [("struct_size", c_size_t), *fields.items()]})


class _Text(Structure):
    _fields_ = (("start", c_void_p), ("length", c_size_t))


_Version = _struct(extension=c_void_p, major=c_int, minor=c_int)
_Extension = _struct(type=c_int, next=c_void_p, metadata=POINTER(_struct(version=_Version, traits=ctypes.c_uint32)))
_Buffer = _struct(extension=c_void_p, dtype=c_int, data=c_size_t)
_Buffers = _struct(extension=c_void_p, count=c_int64, types=c_void_p, items=POINTER(POINTER(_Buffer)))
_Attributes = _struct(extension=c_void_p, count=c_int64, types=c_void_p, names=c_void_p, items=POINTER(POINTER(_Text)))
_NewError = _struct(extension=c_void_p, message=c_char_p, code=c_int)
_GetStream = _struct(extension=c_void_p, context=c_void_p, stream=c_size_t)
_Api = _struct(
    extension=c_void_p,
    version=_Version,
    internal=c_void_p,
    new_error=ctypes.PYFUNCTYPE(c_void_p, POINTER(_NewError)),
    unused=c_void_p * 3,
    get_stream=ctypes.PYFUNCTYPE(c_void_p, POINTER(_GetStream)),
)
_Frame = _struct(
    extension=POINTER(_Extension),
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    operands=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)


def register(name: str, handler: Handler) -> None:
    """On a GPU, the handler must do nothing but launch, and the same for the same arguments."""
    for platform in ("cpu", "CUDA"):
        _registered.append(entry := _entry(handler, on_gpu=platform == "CUDA"))
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(entry), platform=platform)


def _entry(handler: Handler, on_gpu: bool) -> Any:
    def enter(pointer: Any) -> Any:
        """Returns XLA's error, or None."""
        frame, stream = pointer[0], None
        if frame.extension and frame.extension[0].type == _METADATA:
            metadata = frame.extension[0].metadata[0]
            metadata.version = _Version(ctypes.sizeof(_Version), None, *VERSION)
            metadata.traits = _REPLAYABLE if on_gpu else 0
            return None
        try:
            if on_gpu:
                query = _GetStream(ctypes.sizeof(_GetStream), None, frame.context)
                if error := frame.api[0].get_stream(query):
                    return error
                stream = query.stream
            text, buffers = frame.attributes.items[0][0], (frame.operands, frame.results)
            addresses = [buffer[0].data for group in buffers for buffer in group.items[: group.count]]
            handler(ctypes.string_at(text.start, text.length), addresses, stream)
        except BaseException as error:  # ctypes would print it, and return whatever
            message = f"gemm: {type(error).__name__}: {error}".encode(errors="replace")
            return frame.api[0].new_error(_NewError(ctypes.sizeof(_NewError), None, message, _INTERNAL_ERROR))
        return None

    return ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))(enter)
