"""Which libraries are CANN's, and so always come from the host.

CANN's compiler and its CMake functions add libraries to a link unasked, and other ones in each
release. So no recipe lists them, and a manifest names those that its binaries turn out to need.
"""

LIBRARIES = (
    "libacl_op_compiler.so",
    "libacl_tdt_channel.so",
    "libascend_dump.so",
    "libascendalog.so",
    "libascendcl.so",
    "libc_sec.so",
    "liberror_manager.so",
    "libexe_graph.so",
    "libge_common_base.so",
    "libge_runner.so",
    "libgraph.so",
    "libgraph_base.so",
    "libhccl.so",
    "libhcomm.so",
    "libmmpa.so",
    "libnnopbase.so",
    "libopapi.so",
    "libopapi_math.so",
    "libops_base.so",
    "liboptiling.so",
    "libplatform.so",
    "libprofapi.so",
    "libregister.so",
    "libruntime.so",
    "libtiling_api.so",
    "libunified_dlog.so",
)
