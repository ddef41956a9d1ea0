$mark */
#include "$name.h"

#include <stdatomic.h>
#include <string.h>

/* The driver's ABI as cuda.h gives it, so that building needs no toolkit. */
typedef struct {
  int id;
  char padding[4];
  union { char bytes[64]; long long alignment; int allowed; } value;
} LaunchAttribute;
typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  struct CUstream_st* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
} LaunchConfig;
enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
int cuLibraryLoadData(void** library, const void* code, void*, void**, unsigned, void*, void**, unsigned);
int cuLibraryUnload(void* library);
int cuLibraryGetKernel(void** kernel, void* library, const char* name);
int cuKernelGetFunction(void** function, void* kernel);
int cuFuncSetAttribute(void* function, int attribute, int value);
int cuLaunchKernelEx(const LaunchConfig* config, void* function, void** parameters, void** extra);

typedef struct {
  const char* kernel; /* null ends a list */
  unsigned cubin, blocks, threads_x, threads_y, shared_bytes;
  int swapped, may_start_early;
  int64_t advance[$extra_count + 4]; /* bytes that out, c, each extra, a and b move by, from this launch on */
  unsigned char fixed[$fixed_bytes];
} Launch;

typedef struct {
  const void *a, *b, *c, *out, *workspace;
  float alpha, beta;
  uint64_t extras[$extra_slots];
  unsigned char fixed[$fixed_bytes];
} Arguments;
_Static_assert(offsetof(Arguments, fixed) == $head_bytes, "this export is for a 64-bit host");

static const Launch with_product[] = {
$with_product    {0}};

static const Launch without_product[] = {
$without_product    {0}};

${cubins}static const unsigned char* const cubins[] = {${cubin_names}NULL};

/* A library belongs to no context, so one serves every device. Of threads that race to load it, one wins. */
static int load(unsigned cubin, void** library) {
  static void* _Atomic loaded[sizeof cubins / sizeof *cubins];
  void* none = NULL;
  if ((*library = atomic_load(&loaded[cubin]))) return 0;
  int status = cuLibraryLoadData(library, cubins[cubin], NULL, NULL, 0, NULL, NULL, 0);
  if (status || atomic_compare_exchange_strong(&loaded[cubin], &none, *library)) return status;
  status = cuLibraryUnload(*library);
  *library = none;
  return status;
}

static int enqueue(const Launch* launch, Arguments arguments, struct CUstream_st* stream) {
  void *library, *kernel, *function, *parameters[] = {&arguments};
  LaunchAttribute early = {.id = PROGRAMMATIC_STREAM_SERIALIZATION, .value.allowed = 1};
  LaunchConfig config = {{launch->blocks, 1, 1}, {launch->threads_x, launch->threads_y, 1}, launch->shared_bytes,
                         stream, &early, $starts_early && launch->may_start_early};
  if (launch->swapped) {
    const void* a = arguments.a;
    arguments.a = arguments.b, arguments.b = a;
  }
  memcpy(arguments.fixed, launch->fixed, sizeof launch->fixed);
  int status = load(launch->cubin, &library);
  if (!status) status = cuLibraryGetKernel(&kernel, library, launch->kernel);
  if (!status) status = cuKernelGetFunction(&function, kernel);
  if (!status) status = cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)launch->shared_bytes);
  return status ? status : cuLaunchKernelEx(&config, function, parameters, NULL);
}

static const void* moved(const void* pointer, int64_t bytes) { return (const void*)((uintptr_t)pointer + bytes); }

static void advance(Arguments* x, const int64_t* bytes) {
  x->out = moved(x->out, *bytes++), x->c = moved(x->c, *bytes++);
  for (int i = 0; i < $extra_count; ++i) x->extras[i] += *bytes++;
  x->a = moved(x->a, bytes[0]), x->b = moved(x->b, bytes[1]);
}

static int is_bad(const void* pointer, size_t alignment, int needed) {
  return (needed && !pointer) || (uintptr_t)pointer % alignment;
}

static inline __attribute__((unused)) uint32_t float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

size_t ${name}_workspace_size(void) { return ${workspace_size}u; }

int ${name}_run(const float* a, const float* b, const float* c, $result_type* out, float alpha, float beta,
    ${extra_parameters}void* workspace, size_t workspace_size, struct CUstream_st* stream) {
  int multiplies = $has_product && alpha != 0;
  if (is_bad(a, 4, multiplies) || is_bad(b, 4, multiplies) || is_bad(c, 4, 0) || is_bad(out, $result_bytes, $has_result)$extra_checks)
    return ${NAME}_BAD_POINTER;
  if (multiplies && ((const void*)out == a || (const void*)out == b)) return ${NAME}_BAD_POINTER;
  if (beta != 0 && !c) return ${NAME}_NO_C;
  if (workspace_size < ${name}_workspace_size() || is_bad(workspace, $workspace_alignment, ${name}_workspace_size() > 0))
    return ${NAME}_BAD_WORKSPACE;
  if (!multiplies) alpha = beta != 0 ? -0.0f : 0.0f; /* adds nothing to beta * c, not even to -0 */

  Arguments arguments = {a, b, c, out, workspace, alpha, beta, {$extra_words}, {0}};
  int status = 0;
  for (const Launch* launch = multiplies ? with_product : without_product; !status && launch->kernel; ++launch) {
    advance(&arguments, launch->advance);
    status = enqueue(launch, arguments, stream);
  }
  return status;
}
