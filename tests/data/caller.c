/* Runs an export from several threads at once: caller INPUT OUTPUT, with ROWS, COLS and DEPTH defined.
 * INPUT holds a, b, c and a row of biases; OUTPUT gets each thread's result. */
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "layer.h"

#define CHECK(call) if (call) { fprintf(stderr, "%s failed\n", #call); exit(1); }
enum { THREADS = 4, INPUTS = ROWS * DEPTH + DEPTH * COLS + ROWS * COLS + COLS };

static CUcontext context;
static CUdeviceptr inputs;
static float host[INPUTS], results[THREADS][ROWS * COLS];

static void* run(void* result) {
  CUdeviceptr out, workspace;
  CUstream stream;
  size_t size = layer_workspace_size();
  const float *a = (const float*)inputs, *b = a + ROWS * DEPTH, *c = b + DEPTH * COLS, *bias = c + ROWS * COLS;
  CHECK(cuCtxSetCurrent(context) || cuStreamCreate(&stream, 0));
  CHECK(cuMemAlloc(&out, sizeof results[0]) || cuMemAlloc(&workspace, size + 1));
  CHECK(layer_run(a, 0, c, (float*)out, 1, 0, bias, 1, (void*)workspace, size, stream) != LAYER_BAD_POINTER);
  CHECK(layer_run(a, b, 0, (float*)out, 1, 1, bias, 1, (void*)workspace, size, stream) != LAYER_NO_C);
  CHECK(size && layer_run(a, b, c, (float*)out, 1, 0, bias, 1, (void*)workspace, size - 1, stream) != LAYER_BAD_WORKSPACE);
  CHECK(layer_run(a, b, c, (float*)out, 0.7f, 1.3f, bias, 0.5f, (void*)workspace, size, stream));
  CHECK(cuStreamSynchronize(stream) || cuMemcpyDtoH(result, out, sizeof results[0]));
  return NULL;
}

int main(int count, char** paths) {
  CUdevice device;
  pthread_t threads[THREADS];
  CHECK(count != 3 || fread(host, sizeof host, 1, fopen(paths[1], "rb")) != 1);
  CHECK(cuInit(0) || cuDeviceGet(&device, 0) || cuDevicePrimaryCtxRetain(&context, device) || cuCtxSetCurrent(context));
  CHECK(cuMemAlloc(&inputs, sizeof host) || cuMemcpyHtoD(inputs, host, sizeof host));
  for (int i = 0; i < THREADS; ++i) CHECK(pthread_create(threads + i, NULL, run, results[i]));
  for (int i = 0; i < THREADS; ++i) CHECK(pthread_join(threads[i], NULL));
  return fwrite(results, sizeof results, 1, fopen(paths[2], "wb")) != 1;
}
