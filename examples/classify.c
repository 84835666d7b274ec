/* Prints the likeliest class of a photograph, through the C interface.
 *
 *     classify_c model.onnx cat.jpg
 */

#include <octet/c_api.h>
#include <stdio.h>

static size_t largest(const float* values, size_t count) {
  size_t best = 0;
  for (size_t i = 1; i < count; ++i) {
    if (values[i] > values[best]) best = i;
  }
  return best;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: classify_c MODEL IMAGE\n", stderr);
    return 2;
  }
  octet_session* session = NULL;
  octet_tensor* image = NULL;
  octet_tensor* output = NULL;
  octet_array scores;
  const char* error = NULL;

  if (octet_session_from_file(argv[1], NULL, &session) != OCTET_OK ||
      octet_tensor_from_image(session, argv[2], &image) != OCTET_OK ||
      octet_session_run(session, &image, 1, &output, 1) != OCTET_OK ||
      octet_tensor_array(output, &scores) != OCTET_OK) {
    error = octet_last_error();
  } else if (scores.type != OCTET_FLOAT32) {
    error = "the model's output is not float32";
  } else {
    printf("class %zu\n", largest(scores.data, scores.size));
  }
  if (error != NULL) fprintf(stderr, "%s\n", error);

  octet_tensor_free(output);
  octet_tensor_free(image);
  octet_session_free(session);
  return error != NULL;
}
