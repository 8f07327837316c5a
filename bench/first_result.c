// Usage: first_result ENGINE INPUT OUTPUT
// Prints, as JSON, the time from opening an engine to its first result, and the memory that the process then
// holds. The engine has one input, of a fixed shape, and one output; INPUT and OUTPUT are their raw bytes.
#include <castiron/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void require(bool holds, const char* problem) {
  if (holds) return;
  fprintf(stderr, "error: %s\n", problem);
  exit(EXIT_FAILURE);
}

static void check(castiron_error* error) {
  require(error == NULL, error ? castiron_error_message(error) : "");
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static long long status_bytes(const char* key) {
  FILE* status = fopen("/proc/self/status", "r");
  require(status != NULL, "cannot read /proc/self/status");
  long long kibibytes = -1;
  char line[256];
  while (fgets(line, sizeof(line), status)) {
    if (strncmp(line, key, strlen(key)) == 0) kibibytes = strtoll(line + strlen(key), NULL, 10);
  }
  fclose(status);
  require(kibibytes >= 0, "/proc/self/status does not give the memory in use");
  return 1024 * kibibytes;
}

static void* read_input(const char* path, const castiron_tensor_spec* spec) {
  size_t bytes = castiron_dtype_bytes(spec->dtype);
  for (size_t axis = 0; axis < spec->rank; ++axis) {
    require(spec->shape[axis] >= 0, "the input has a free axis");
    bytes *= (size_t)spec->shape[axis];
  }
  void* data = malloc(bytes);
  FILE* file = fopen(path, "rb");
  require(data != NULL && file != NULL && fread(data, 1, bytes, file) == bytes, "cannot read the input");
  fclose(file);
  return data;
}

int main(int count, char** words) {
  require(count == 4, "usage: first_result ENGINE INPUT OUTPUT");
  castiron_engine* engine = NULL;
  castiron_runner* runner = NULL;
  castiron_output* output = NULL;

  const double start = now();
  check(castiron_engine_open(words[1], &engine));
  require(castiron_engine_input_count(engine) == 1, "the engine must have one input");
  const castiron_tensor_spec* spec = castiron_engine_input(engine, 0);
  void* data = read_input(words[2], spec);
  const castiron_input input = {spec->name, spec->dtype, spec->rank, spec->shape, data, NULL};
  check(castiron_runner_create(engine, NULL, &runner));
  check(castiron_runner_run(runner, &input, 1, &output, 1));
  const double seconds = now() - start;
  printf("{\"seconds\": %f, \"resident_bytes\": %lld, \"peak_bytes\": %lld}\n", seconds,
         status_bytes("VmRSS:"), status_bytes("VmHWM:"));

  FILE* file = fopen(words[3], "wb");
  require(file != NULL && fwrite(output->data, 1, output->bytes, file) == output->bytes && fclose(file) == 0,
          "cannot write the output");
  castiron_output_release(output);
  castiron_runner_release(runner);
  castiron_engine_release(engine);
  free(data);
  return EXIT_SUCCESS;
}
