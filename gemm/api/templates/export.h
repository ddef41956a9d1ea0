$mark
 *
 * $description.
 * Strides are in elements:$layouts
 *
 * Build $name.c as C11 and link it with -lcuda.
 */
#ifndef ${NAME}_GEMM_EXPORT_H
#define ${NAME}_GEMM_EXPORT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st; /* what CUstream and cudaStream_t point to */

/* Positive results are the CUDA driver's CUresult. */
enum {
  ${NAME}_OK = 0,
  ${NAME}_BAD_POINTER = -1,   /* null or misaligned, or out is a or b */
  ${NAME}_BAD_WORKSPACE = -2, /* null, too small, or not aligned to $workspace_alignment bytes */
  ${NAME}_NO_C = -3           /* beta is not 0 and c is null */
};

size_t ${name}_workspace_size(void);

/* Enqueues out = epilogue(alpha * a @ b + beta * c, extras) on the device whose context is current.
 * c is float with the strides of out; it may be out, or null if beta is 0. out must not overlap a or b.
 * Any thread may call this. A workspace serves one run at a time. */
int ${name}_run(const float* a, const float* b, const float* c, $result_type* out, float alpha, float beta,
    ${extra_parameters}void* workspace, size_t workspace_size, struct CUstream_st* stream);

#ifdef __cplusplus
}
#endif

#endif
