// Runs an engine once through the C API.
//
//   run_engine ENGINE INPUT... OUTPUT...
//
// It takes a file for each of the model's inputs, then one to write for each of its outputs. The files hold
// raw elements, as NumPy's tofile() writes them. An input may have one free axis, which its file's size sets.
#include <castiron/runtime.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static _Noreturn void fail(const char* problem, const char* subject) {
  fprintf(stderr, "error: %s '%s'\n", problem, subject);
  exit(EXIT_FAILURE);
}

static void check(castiron_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "error: %s\n", castiron_error_message(error));
  if (*castiron_error_hint(error) != '\0') fprintf(stderr, "  hint: %s\n", castiron_error_hint(error));
  castiron_error_release(error);
  exit(EXIT_FAILURE);
}

static void* allocate(size_t count, size_t size) {
  void* memory = calloc(count > 0 ? count : 1, size);
  if (memory == NULL) fail("out of memory in", "run_engine");
  return memory;
}

static void* read_file(const char* path, size_t* bytes) {
  FILE* file = fopen(path, "rb");
  const long end = file != NULL && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  if (end < 0 || fseek(file, 0, SEEK_SET) != 0) fail("cannot read", path);
  *bytes = (size_t)end;
  void* data = allocate(*bytes, 1);
  if (fread(data, 1, *bytes, file) != *bytes) fail("cannot read", path);
  fclose(file);
  return data;
}

static castiron_input read_input(const castiron_tensor_spec* spec, const char* path) {
  size_t bytes = 0;
  const void* data = read_file(path, &bytes);
  int64_t* shape = allocate(spec->rank, sizeof(int64_t));
  int64_t* free_axis = NULL;
  size_t fixed_bytes = castiron_dtype_bytes(spec->dtype);
  for (size_t axis = 0; axis < spec->rank; ++axis) {
    shape[axis] = spec->shape[axis];
    if (shape[axis] >= 0) {
      fixed_bytes *= (size_t)shape[axis];
    } else if (free_axis == NULL) {
      free_axis = &shape[axis];
    } else {
      fail("this example cannot size the two free axes of input", spec->name);
    }
  }
  const size_t repeats = free_axis != NULL && fixed_bytes > 0 ? bytes / fixed_bytes : 1;
  if (repeats * fixed_bytes != bytes) fail("the file's size does not fit input", spec->name);
  if (free_axis != NULL) *free_axis = (int64_t)repeats;
  return (castiron_input){
      .name = spec->name, .dtype = spec->dtype, .rank = spec->rank, .shape = shape, .data = data};
}

static void write_output(const castiron_output* output, const char* path) {
  FILE* file = fopen(path, "wb");
  if (file == NULL || fwrite(output->data, 1, output->bytes, file) != output->bytes || fclose(file) != 0) {
    fail("cannot write", path);
  }
  printf("%s: %s [", output->name, castiron_dtype_name(output->dtype));
  for (size_t axis = 0; axis < output->rank; ++axis)
    printf("%s%" PRId64, axis > 0 ? ", " : "", output->shape[axis]);
  printf("]\n");
}

static int usage(void) {
  fprintf(stderr, "usage: run_engine ENGINE INPUT... OUTPUT..., with a file for each input and output\n");
  return 2;
}

int main(int argc, char** argv) {
  if (argc < 2) return usage();
  castiron_engine* engine = NULL;
  check(castiron_engine_open(argv[1], &engine));
  const size_t input_count = castiron_engine_input_count(engine);
  const size_t output_count = castiron_engine_output_count(engine);
  if ((size_t)argc != 2 + input_count + output_count) {
    castiron_engine_release(engine);
    return usage();
  }

  castiron_runner* runner = NULL;
  check(castiron_runner_create(engine, NULL, &runner));
  printf("variant: %s\n", castiron_runner_variant(runner));

  castiron_input* inputs = allocate(input_count, sizeof(castiron_input));
  for (size_t i = 0; i < input_count; ++i)
    inputs[i] = read_input(castiron_engine_input(engine, i), argv[2 + i]);
  castiron_output** outputs = (castiron_output**)allocate(output_count, sizeof(castiron_output*));
  check(castiron_runner_run(runner, inputs, input_count, outputs, output_count));
  for (size_t i = 0; i < output_count; ++i) {
    write_output(outputs[i], argv[2 + input_count + i]);
    castiron_output_release(outputs[i]);
  }

  for (size_t i = 0; i < input_count; ++i) {
    free((void*)inputs[i].shape);
    free((void*)inputs[i].data);
  }
  free(inputs);
  free((void*)outputs);
  castiron_runner_release(runner);
  castiron_engine_release(engine);
  return EXIT_SUCCESS;
}
