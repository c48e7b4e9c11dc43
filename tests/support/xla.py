"""An XLA FFI handler with qmm's name, which does nothing."""

EMPTY_HANDLER = """
#include "xla/ffi/api/c_api.h"
#ifdef MAJOR
#undef XLA_FFI_API_MAJOR
#define XLA_FFI_API_MAJOR MAJOR
#endif
#include "xla/ffi/api/ffi.h"
static xla::ffi::Error nothing() { return xla::ffi::Error::Success(); }
XLA_FFI_DEFINE_HANDLER_SYMBOL(ejk_qmm_cuda, nothing, xla::ffi::Ffi::Bind());
"""
