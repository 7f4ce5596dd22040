"""The little of NVIDIA's driver that an engine needs. Its name is the same on every JetPack."""

import ctypes
import weakref
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from edgethermo_runtime.errors import CheckFailed

COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76


class Gpu:
    """The first GPU, and one stream on it. Addresses are plain integers."""

    def __init__(self) -> None:
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise CheckFailed("there is no NVIDIA driver (libcuda.so.1)") from error
        self._call("cuInit", c_uint(0))
        self._device, self._context, self._stream = c_int(), c_void_p(), c_void_p()
        self._call("cuDeviceGet", byref(self._device), c_int(0))
        # TensorRT works in the primary context, which lasts as long as the process.
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), self._device)
        self.activate()
        self._call("cuStreamCreate", byref(self._stream), c_uint(0))
        self._on_release("cuStreamDestroy_v2", self._stream)

    @property
    def stream(self) -> int:
        return self._stream.value or 0

    def describe(self) -> str:
        """The model, the architecture and the driver, which together say whose engines fit."""
        name, major, minor, driver = ctypes.create_string_buffer(256), c_int(), c_int(), c_int()
        self._call("cuDeviceGetName", name, c_int(len(name)), self._device)
        self._call("cuDeviceGetAttribute", byref(major), c_int(COMPUTE_CAPABILITY_MAJOR), self._device)
        self._call("cuDeviceGetAttribute", byref(minor), c_int(COMPUTE_CAPABILITY_MINOR), self._device)
        self._call("cuDriverGetVersion", byref(driver))
        return (
            f"{name.value.decode(errors='replace')} (SM {major.value}.{minor.value}, driver {driver.value})"
        )

    def activate(self) -> None:
        """Makes this the calling thread's GPU."""
        self._call("cuCtxSetCurrent", self._context)

    def allocate(self, size: int) -> int:
        """Bytes on the GPU, which last as long as this object."""
        address = c_uint64()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(size))
        self._on_release("cuMemFree_v2", address)
        return address.value

    def upload(self, device: int, host: int, size: int) -> None:
        self._call("cuMemcpyHtoDAsync_v2", c_uint64(device), c_void_p(host), c_size_t(size), self._stream)

    def download(self, host: int, device: int, size: int) -> None:
        """Returns when the stream's work is done and the bytes have arrived."""
        self._call("cuMemcpyDtoHAsync_v2", c_void_p(host), c_uint64(device), c_size_t(size), self._stream)
        self._call("cuStreamSynchronize", self._stream)

    def _on_release(self, function: str, handle: Any) -> None:
        weakref.finalize(self, getattr(self._driver, function), handle).atexit = False

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._driver, function)(*arguments):
            name = c_char_p()
            self._driver.cuGetErrorName(c_int(status), byref(name))
            raise CheckFailed(f"CUDA's {function} failed with {(name.value or b'%d' % status).decode()}")
