// Comes before every source. Under NVRTC, CUTLASS 4.2 declares its own std::tuple_size, which clashes with the one in
// newer CCCL headers. It serves only structured bindings of CuTe's tuples, which no kernel here uses.
#pragma once
#include "cute/config.hpp"

#undef CUTE_STL_NAMESPACE_IS_CUDA_STD

// Under NVRTC, offsetof is no constant expression, and older releases lack __builtin_offsetof.
#define GEMM_OFFSETOF(type, field) __INTADDR__(&((type*)0)->field)
