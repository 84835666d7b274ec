#ifndef OCTET_C_API_H
#define OCTET_C_API_H

/* octet for C, and for other languages to bind. Later versions only add to this file.
 *
 * A function that can fail returns a status, and then leaves its results untouched;
 * octet_last_error says why. No exception or abort crosses this interface. Any number of threads
 * may use one session at once. Strings and dimensions belong to the handle that they came from. */

#include <octet/export.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum octet_status {
  OCTET_OK = 0,
  OCTET_IO_ERROR = 1,         /* A file could not be read or written. */
  OCTET_INVALID_MODEL = 2,    /* The model breaks the ONNX specification. */
  OCTET_UNSUPPORTED = 3,      /* The model is valid, but uses something that octet lacks. */
  OCTET_INVALID_ARGUMENT = 4, /* A tensor, option or image is wrong, or a pointer is null. */
  OCTET_LIMIT_EXCEEDED = 5,   /* The work would pass a limit, or memory ran out. */
  OCTET_INTERNAL_ERROR = 6
} octet_status;

/* An element type, numbered as in ONNX's TensorProto. These are the common ones. */
typedef int32_t octet_type;
enum {
  OCTET_FLOAT32 = 1,
  OCTET_UINT8 = 2,
  OCTET_INT8 = 3,
  OCTET_INT32 = 6,
  OCTET_INT64 = 7,
  OCTET_BOOL = 9,
  OCTET_FLOAT16 = 10,
  OCTET_FLOAT64 = 11
};

typedef struct octet_options octet_options;
typedef struct octet_recipe octet_recipe;
typedef struct octet_session octet_session;
typedef struct octet_tensor octet_tensor;

/* An input or output as the model declares it. */
typedef struct octet_spec {
  const char* name;
  octet_type type;
  int32_t rank;        /* -1 if the model does not say. */
  const int64_t* dims; /* -1 marks a dynamic dimension. */
} octet_spec;

/* A tensor's elements, dense and row-major. */
typedef struct octet_array {
  void* data;
  octet_type type;
  int32_t rank;
  const int64_t* dims;
  size_t size; /* The number of elements. */
} octet_array;

OCTET_API const char* octet_version(void);

/* The message of this thread's latest failure. Valid until its next one. */
OCTET_API const char* octet_last_error(void);

/* Wherever options are taken, null means the defaults. */
OCTET_API octet_status octet_options_create(octet_options** options);
/* Threads for one run. The default, 0, takes every CPU that the process may use. */
OCTET_API octet_status octet_options_set_threads(octet_options* options, int32_t threads);
/* "portable", "avx2", "avxvnni", "avx512", "avx512vnni", "amx", "neon", "neondot" or "neoni8mm".
 * The default is the CPU's best. */
OCTET_API octet_status octet_options_set_isa(octet_options* options, const char* isa);
/* A session's limits, as in the C++ SessionOptions. For memory, 0 means the default. */
OCTET_API octet_status octet_options_set_max_memory(octet_options* options, size_t bytes);
OCTET_API octet_status octet_options_set_max_nesting(octet_options* options, int32_t depth);
OCTET_API octet_status octet_options_set_max_loop_iterations(octet_options* options, int64_t count);
/* If not 0, an encoder computes only the tokens that its mask keeps, and its outputs are zeros at
 * the others. A model for which that cannot be proved safe runs as usual. */
OCTET_API octet_status octet_options_set_skip_padding(octet_options* options, int skip);

OCTET_API octet_status octet_session_from_file(const char* path, const octet_options* options,
                                               octet_session** session);
/* From a serialized model without external data. The bytes are not needed afterwards. */
OCTET_API octet_status octet_session_from_memory(const void* bytes, size_t size,
                                                 const octet_options* options,
                                                 octet_session** session);

OCTET_API size_t octet_session_input_count(const octet_session* session);
OCTET_API size_t octet_session_output_count(const octet_session* session);
OCTET_API octet_status octet_session_input(const octet_session* session, size_t index,
                                           octet_spec* spec);
OCTET_API octet_status octet_session_output(const octet_session* session, size_t index,
                                            octet_spec* spec);
/* A value of the model's metadata_props, or null if it has no such key. */
OCTET_API const char* octet_session_metadata(const octet_session* session, const char* key);

/* Runs the model. Both arrays are in the model's order, and the inputs are read in place.
 * Each null in `outputs` becomes a new tensor for the caller to free. Any other tensor there is
 * written into, and must have the result's type and shape. It may be one of the inputs; a cache
 * that the model only scatters into is then updated with no copy. */
OCTET_API octet_status octet_session_run(const octet_session* session, octet_tensor* const* inputs,
                                         size_t input_count, octet_tensor** outputs,
                                         size_t output_count);

/* Wraps the caller's memory, which must outlive the tensor. With null `data`, allocates zeros. */
OCTET_API octet_status octet_tensor_create(octet_type type, const int64_t* dims, int32_t rank,
                                           void* data, octet_tensor** tensor);
/* Decodes an image file into the session's input, by the model's stored or default recipe. */
OCTET_API octet_status octet_tensor_from_image(const octet_session* session, const char* path,
                                               octet_tensor** tensor);
OCTET_API octet_status octet_tensor_array(octet_tensor* tensor, octet_array* array);

/* Bytes in memory order. Alpha is ignored. NV12 is in video range, with BT.601's colours as in
 * OpenCV or with BT.709's as in HD video. */
typedef int32_t octet_pixel_format;
enum {
  OCTET_PIXEL_RGB = 0,
  OCTET_PIXEL_BGR = 1,
  OCTET_PIXEL_RGBA = 2,
  OCTET_PIXEL_BGRA = 3,
  OCTET_PIXEL_GRAY = 4,
  OCTET_PIXEL_NV12 = 5,
  OCTET_PIXEL_NV12_BT709 = 6
};

/* An image in the caller's memory. */
typedef struct octet_frame {
  const void* data; /* The top row. */
  int32_t height;
  int32_t width;
  octet_pixel_format format;
  ptrdiff_t stride;        /* Bytes from row to row, negative if bottom up; 0 if packed. */
  const void* chroma;      /* NV12's second plane; null if it follows the first. */
  ptrdiff_t chroma_stride; /* 0 if it is `stride`. */
} octet_frame;

/* A point (x, y) of the input is the frame's ((x - offset_x) / scale_x, (y - offset_y) / scale_y).
 */
typedef struct octet_placement {
  double scale_x;
  double scale_y;
  double offset_x;
  double offset_y;
} octet_placement;

/* How frames become an input: the session's stored or default recipe, changed by `json`, which is
 * an octet recipe or a hub's configuration. Either may be null. An unknown key in `json` is an
 * error. A recipe may outlive the session, and any number of threads may use it at once. */
OCTET_API octet_status octet_recipe_create(const octet_session* session, const char* json,
                                           octet_recipe** recipe);
/* One input that holds the frames as a batch. If `*tensor` is null it becomes a new tensor for the
 * caller to free; any other is written into, and must have the input's type and shape.
 * `placements` is null, or has room for `count`. */
OCTET_API octet_status octet_tensor_from_frames(const octet_recipe* recipe,
                                                const octet_frame* frames, size_t count,
                                                octet_placement* placements, octet_tensor** tensor);

/* Calibrates a float model on a folder of images or .npy files, and writes its int8 form.
 * An unreadable file is an error. */
OCTET_API octet_status octet_quantize(const char* model, const char* calibration_folder,
                                      const char* output, const octet_options* options);

/* Each accepts null. A tensor may outlive the session that made it. */
OCTET_API void octet_options_free(octet_options* options);
OCTET_API void octet_recipe_free(octet_recipe* recipe);
OCTET_API void octet_session_free(octet_session* session);
OCTET_API void octet_tensor_free(octet_tensor* tensor);

#ifdef __cplusplus
}
#endif

#endif
