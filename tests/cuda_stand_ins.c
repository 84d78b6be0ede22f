/* The few functions of CUDA that need a body. "Device" memory is the host's, no kernel runs, and
 * every result is 0.
 *
 * The file named by STAND_IN_FAULT may hold the name of one fault, and may change at any time.
 * Calls worth counting are appended to the file named by STAND_IN_CALLS.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <sys/syscall.h>

static int fault(const char *name) {
  char text[32] = "";
  FILE *file = fopen(getenv("STAND_IN_FAULT"), "r");
  if (file) fscanf(file, "%31s", text), fclose(file);
  return !strcmp(text, name);
}

static int note(const char *call) {
  FILE *file = fopen(getenv("STAND_IN_CALLS"), "a");
  fprintf(file, "%s %ld\n", call, syscall(SYS_gettid));
  return fclose(file);
}

#ifdef LIBCUDA
int cuMemHostRegister_v2(void *start, size_t size, unsigned flags) {
  return fault("no-pinning") ? 801 : note("pin");
}
int cuMemHostUnregister(void *start) { return note("unpin"); }
#endif

#ifdef LIBCUDART
typedef struct { char bytes[16]; } cudaUUID_t;
#include "device_properties.h"

static int replayed, broken;

static int context_error(void) {
  broken |= fault("illegal-address"); /* As on a GPU, it lasts as long as the process. */
  return broken ? 700 : fault("old-driver") ? 35 : fault("no-gpu") ? 100 : 0;
}

const char *cudaGetErrorString(int code) {
  switch (code) {
    case 2: return "out of memory";
    case 35: return "CUDA driver version is insufficient for CUDA runtime version";
    case 100: return "no CUDA-capable device is detected";
    case 209: return "no kernel image is available for execution on the device";
    case 700: return "an illegal memory access was encountered";
    default: return "operation not permitted when stream is capturing";
  }
}
const char *cudaGetErrorName(int code) { return "cudaError"; }
int cudaGetLastError(void) { return fault("no-kernels") ? 209 : context_error(); }
int cudaSetDevice(int device) { return context_error(); }
int cudaGetDevice(int *device) { return *device = 0; }
int cudaGetDeviceCount(int *count) { return *count = 1, context_error(); }
int cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
  *properties = (struct cudaDeviceProp){
      .major = 8, .warpSize = 32, .multiProcessorCount = 100, .maxThreadsPerBlock = 1024,
      .maxThreadsPerMultiProcessor = 2048, .sharedMemPerBlock = 49152,
      .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {1 << 30, 65535, 65535}};
  return context_error();
}
int cudaMemGetInfo(size_t *free, size_t *total) { return *free = *total = 1UL << 34, 0; }
int cudaMalloc(void **start, size_t size) {
  return fault("no-memory") ? 2 : !(*start = calloc(size, 1));
}
int cudaMallocHost(void **start, size_t size) { return !(*start = calloc(size, 1)); }
int cudaMemcpy(void *to, const void *from, size_t size, int kind) {
  int to_host = kind == 2;
  if (to_host) memset(to, replayed && fault("wrong-replay") ? 63 : 0, size);
  else memmove(to, from, size);
  return context_error();
}
int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream) {
  return cudaMemcpy(to, from, size, kind);
}
int __cudaPushCallConfiguration(void) { return replayed = 0, 1; /* Skips the launch. */ }
int cudaStreamBeginCapture(void) { return fault("no-capture") ? 900 : note("capture"); }
int cudaStreamEndCapture(void *stream, void **graph) { return !(*graph = malloc(1)); }
int cudaGraphInstantiate(void **executable) { return !(*executable = malloc(1)); }
int cudaGraphLaunch(void) { return replayed = 1, note("replay"); }
#endif

#ifdef LIBCUBLAS
int cublasCreate_v2(void **handle) { return !(*handle = malloc(1)); }
#endif

#ifdef LIBCUDNN
int cudnnCreate(void **handle) { return !(*handle = malloc(1)); }
int cudnnBackendCreateDescriptor(int kind, void **descriptor) { return !(*descriptor = malloc(1)); }
int cudnnBackendGetAttribute(void *descriptor, int name, int type, long most, long *count, long *to) {
  enum { INT64 = 3, DESCRIPTOR = 15, INT32 = 23 };
  /* One engine, with no notes against it, that needs no memory. */
  if (count) *count = type == INT64 || type == DESCRIPTOR;
  if (to && (type == INT64 || type == INT32)) memset(to, 0, type == INT64 ? 8 : 4);
  return 0;
}
size_t cudnnGetVersion(void) { return 92400; }
const char *cudnnGetErrorString(int code) { return "CUDNN_STATUS"; }
#endif
