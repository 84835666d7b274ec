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

static void test_frames(const octet_session* session) {
  /* One row of two blue pixels, and then bytes that belong to no pixel. */
  const uint8_t bgra[] = {255, 0, 0, 9, 255, 0, 0, 9, 7, 7, 7, 7};
  const char* letterbox =
      "{\"version\": 1, \"resize\": 224, \"resize_mode\": \"fit\", \"filter\": \"opencv\","
      " \"mean\": 0, \"std\": 1}";
  octet_frame frame = {bgra, 1, 2, OCTET_PIXEL_BGRA, sizeof bgra, NULL, 0};
  octet_recipe* recipe = NULL;
  octet_tensor* input = NULL;
  octet_placement place;
  octet_array array;
  const float* blue;
  FAILS(octet_recipe_create(NULL, "{\"version\": 1, \"sdt\": 1}", &recipe), OCTET_INVALID_ARGUMENT,
        "'sdt'");
  SUCCEEDS(octet_recipe_create(session, letterbox, &recipe));
  SUCCEEDS(octet_tensor_from_frames(recipe, &frame, 1, &place, &input));
  CHECK(place.scale_x == 112 && place.scale_y == 112 && place.offset_x == 0 &&
        place.offset_y == 56);
  SUCCEEDS(octet_tensor_array(input, &array));
  blue = (const float*)array.data + 2 * 224 * 224;
  CHECK(blue[55 * 224] == 0 && blue[56 * 224] == 1);

  frame.format = OCTET_PIXEL_RGBA;
  SUCCEEDS(octet_tensor_from_frames(recipe, &frame, 1, NULL, &input));
  CHECK(blue[56 * 224] == 0);
  frame.stride = 7;
  FAILS(octet_tensor_from_frames(recipe, &frame, 1, NULL, &input), OCTET_INVALID_ARGUMENT,
        "stride");
  frame.format = 99;
  FAILS(octet_tensor_from_frames(recipe, &frame, 1, NULL, &input), OCTET_INVALID_ARGUMENT, "99");
  octet_tensor_free(input);
  octet_recipe_free(recipe);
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
  test_frames(session);
  octet_session_free(session);
  puts("passed");
  return 0;
}
