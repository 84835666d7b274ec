/* Runs in a folder with model.onnx, which scores red, green and blue, flip.onnx, which reverses
 * four floats, and photos/. */

#include <octet/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(int passed, const char* text, int line) {
  if (passed) return;
  fprintf(stderr, "line %d: %s (last error: %s)\n", line, text, octet_last_error());
  exit(1);
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define SUCCEEDS(call) CHECK((call) == OCTET_OK)
#define FAILS(call, status, cause) CHECK((call) == (status) && strstr(octet_last_error(), cause))

static void test_bad_arguments(void) {
  const int64_t negative[] = {-1};
  octet_session* session = NULL;
  octet_tensor* tensor = NULL;
  FAILS(octet_session_from_file("missing.onnx", NULL, &session), OCTET_IO_ERROR, "missing.onnx");
  FAILS(octet_session_from_file(NULL, NULL, &session), OCTET_INVALID_ARGUMENT, "'path'");
  FAILS(octet_session_from_memory("<html>", 6, NULL, &session), OCTET_INVALID_MODEL, "HTML");
  FAILS(octet_session_run(NULL, NULL, 0, NULL, 0), OCTET_INVALID_ARGUMENT, "'session'");
  FAILS(octet_tensor_create(99, NULL, 0, NULL, &tensor), OCTET_INVALID_ARGUMENT, "99");
  CHECK(octet_tensor_create(OCTET_FLOAT32, negative, 1, NULL, &tensor) != OCTET_OK);
  CHECK(session == NULL && tensor == NULL);
  octet_session_free(NULL);
}

static void test_descriptions(const octet_session* session) {
  octet_spec spec;
  CHECK(octet_session_input_count(session) == 1 && octet_session_output_count(session) == 1);
  SUCCEEDS(octet_session_input(session, 0, &spec));
  CHECK(strcmp(spec.name, "input") == 0 && spec.type == OCTET_FLOAT32 && spec.rank == 4);
  CHECK(spec.dims[0] == -1 && spec.dims[3] == 224);
  FAILS(octet_session_output(session, 1, &spec), OCTET_INVALID_ARGUMENT, "index 1");
  CHECK(strstr(octet_session_metadata(session, "octet.preprocessing"), "bilinear") != NULL);
  CHECK(octet_session_metadata(session, "absent") == NULL);
}

static void test_own_output(const octet_session* session) {
  float scores[3] = {0};
  const int64_t dims[] = {1, 3};
  octet_tensor *image, *flat, *output;
  SUCCEEDS(octet_tensor_from_image(session, "photos/blue/1.png", &image));
  SUCCEEDS(octet_tensor_create(OCTET_FLOAT32, dims + 1, 1, scores, &flat));
  SUCCEEDS(octet_tensor_create(OCTET_FLOAT32, dims, 2, scores, &output));

  FAILS(octet_session_run(session, &image, 1, &flat, 1), OCTET_INVALID_ARGUMENT, "1x3");
  FAILS(octet_session_run(session, &flat, 1, &output, 1), OCTET_INVALID_ARGUMENT, "shape");
  FAILS(octet_session_run(session, &image, 1, &output, 2), OCTET_INVALID_ARGUMENT, "not 2");
  SUCCEEDS(octet_session_run(session, &image, 1, &output, 1));
  CHECK(scores[0] < -1 && scores[1] < -1 && scores[2] > 1);

  octet_tensor_free(image);
  octet_tensor_free(flat);
  octet_tensor_free(output);
}

static void test_output_that_is_the_input(void) {
  float values[] = {1, 2, 3, 4};
  const int64_t dims[] = {4};
  octet_session* session;
  octet_tensor* both;
  SUCCEEDS(octet_session_from_file("flip.onnx", NULL, &session));
  SUCCEEDS(octet_tensor_create(OCTET_FLOAT32, dims, 1, values, &both));
  SUCCEEDS(octet_session_run(session, &both, 1, &both, 1));
  CHECK(values[0] == 4 && values[1] == 3 && values[2] == 2 && values[3] == 1);
  octet_tensor_free(both);
  octet_session_free(session);
}

int main(void) {
  octet_options* options;
  octet_session* session;
  test_bad_arguments();
  test_output_that_is_the_input();

  SUCCEEDS(octet_options_create(&options));
  SUCCEEDS(octet_options_set_threads(options, 1));
  SUCCEEDS(octet_options_set_isa(options, "portable"));
  FAILS(octet_options_set_isa(options, "sse9"), OCTET_INVALID_ARGUMENT, "sse9");
  SUCCEEDS(octet_quantize("model.onnx", "photos", "int8.onnx", options));
  SUCCEEDS(octet_session_from_file("int8.onnx", options, &session));
  SUCCEEDS(octet_options_set_max_nesting(options, 0));
  SUCCEEDS(octet_options_set_max_loop_iterations(options, 0));
  SUCCEEDS(octet_options_set_skip_padding(options, 1));
  SUCCEEDS(octet_options_set_max_memory(options, 10));
  FAILS(octet_session_from_file("int8.onnx", options, &session), OCTET_LIMIT_EXCEEDED, "limit");
  octet_options_free(options);

  test_descriptions(session);
  test_own_output(session);
  octet_session_free(session);
  puts("passed");
  return 0;
}
