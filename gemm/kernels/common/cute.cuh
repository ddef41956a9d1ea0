// Comes before any header of CUTLASS's that reaches CCCL.
#pragma once
#include "cute/config.hpp"

// Under NVRTC, CUTLASS 4.2 declares its own std::tuple_size, which clashes with the one in newer CCCL headers. It
// serves only structured bindings of CuTe's tuples, which no kernel here uses.
#undef CUTE_STL_NAMESPACE_IS_CUDA_STD
