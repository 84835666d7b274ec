#include <fmt/core.h>
#include <octet/c_api.h>
#include <octet/octet.h>

#include <cstdio>
#include <cstring>
#include <new>

struct octet_options {
  octet::SessionOptions value;
};
struct octet_recipe {
  octet::Preprocessing value;
};
struct octet_session {
  octet::Session value;
};
struct octet_tensor {
  octet::Tensor value;
};

namespace {

using octet::ErrorCode;

/// A fixed buffer, so that reporting a lack of memory needs none.
thread_local char last_error[2048];

octet_status report(octet_status status, const char* message) noexcept {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

octet_status to_status(ErrorCode code) {
  switch (code) {
    case ErrorCode::Io: return OCTET_IO_ERROR;
    case ErrorCode::InvalidModel: return OCTET_INVALID_MODEL;
    case ErrorCode::Unsupported: return OCTET_UNSUPPORTED;
    case ErrorCode::InvalidArgument: return OCTET_INVALID_ARGUMENT;
    case ErrorCode::LimitExceeded: return OCTET_LIMIT_EXCEEDED;
    case ErrorCode::Cancelled: break;  // Nothing in this interface asks to stop.
  }
  return OCTET_INTERNAL_ERROR;
}

/// Runs `body`, and turns whatever it throws into a status.
octet_status guarded(const auto& body) noexcept {
  try {
    body();
    return OCTET_OK;
  } catch (const octet::Error& error) {
    return report(to_status(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return report(OCTET_LIMIT_EXCEEDED, "out of memory");
  } catch (const std::exception& error) {
    return report(OCTET_INTERNAL_ERROR, error.what());
  }
}

[[noreturn]] void refuse(const std::string& message) {
  throw octet::Error(ErrorCode::InvalidArgument, message);
}

template <typename T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse(fmt::format("'{}' is null", name));
  return pointer;
}

octet::SessionOptions options_or_defaults(const octet_options* options) {
  return options != nullptr ? options->value : octet::SessionOptions();
}

void describe(const std::vector<octet::TensorSpec>& specs, size_t index, octet_spec* spec) {
  if (index >= specs.size()) refuse(fmt::format("index {} is not below {}", index, specs.size()));
  const auto& shape = specs[index].shape;
  *required(spec, "spec") = {.name = specs[index].name.c_str(),
                             .type = static_cast<octet_type>(specs[index].type),
                             .rank = shape ? static_cast<int32_t>(shape->size()) : -1,
                             .dims = shape ? shape->begin() : nullptr};
}

void check_array(std::string_view name, const void* array, size_t count, size_t expected) {
  if (count != expected) refuse(fmt::format("the model has {} {}, not {}", expected, name, count));
  if (count > 0) required(array, name);
}

void run(const octet::Session& session, octet_tensor* const* inputs, octet_tensor** outputs) {
  octet::Feeds feeds;
  for (const octet::TensorSpec& input : session.inputs()) {
    feeds.push_back({input.name, required(inputs[feeds.size()], input.name)->value});
  }
  std::vector<octet::Tensor> results(session.outputs().size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs[i] != nullptr) results[i] = outputs[i]->value;
  }
  session.run(feeds, results);

  // No handle reaches the caller until nothing more can fail.
  std::vector<std::unique_ptr<octet_tensor>> created(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs[i] == nullptr) {
      created[i] = std::make_unique<octet_tensor>(octet_tensor{results[i]});
    } else if (const octet::Tensor& given = outputs[i]->value;
               given.type() != results[i].type() || given.shape() != results[i].shape()) {
      refuse(fmt::format("output '{}' is {} {}, but its tensor is {} {}", session.outputs()[i].name,
                         to_string(results[i].type()), to_string(results[i].shape()),
                         to_string(given.type()), to_string(given.shape())));
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (created[i]) {
      outputs[i] = created[i].release();
    } else if (octet::Tensor& given = outputs[i]->value;
               given.data() != results[i].data() && given.size() > 0) {
      // The run had to read that memory too, and so made the result elsewhere.
      std::memcpy(given.data(), results[i].data(), given.size_bytes());
    }
  }
}

octet::PreparedFrames prepare(const octet::Preprocessing& recipe,
                              std::span<const octet_frame> given, const octet_tensor* into) {
  static_assert(OCTET_PIXEL_NV12_BT709 == static_cast<int>(octet::PixelFormat::Nv12Bt709));
  std::vector<octet::Frame> frames;
  for (const octet_frame& frame : given) {
    frames.push_back({frame.data,
                      {frame.height, frame.width},
                      static_cast<octet::PixelFormat>(frame.format),
                      frame.stride,
                      frame.chroma,
                      frame.chroma_stride});
  }
  return preprocess_frames(frames, recipe, into != nullptr ? into->value : octet::Tensor());
}

void quantize(const char* model, const char* folder, const char* output,
              const octet::SessionOptions& given) {
  octet::QuantizeOptions options;
  options.threads = given.threads;
  options.isa = given.isa;
  const octet::Samples samples = [&] {
    const octet::Session session(model, given);
    std::vector<std::filesystem::path> images = octet::find_images(folder);
    if (images.empty()) return octet::npy_samples(folder, session.inputs());
    const octet::Preprocessing recipe = octet::preprocessing_for(session);
    options.metadata[octet::kPreprocessingKey] = to_json(recipe);
    return octet::image_samples(std::move(images), session.inputs(), recipe);
  }();
  if (samples.size() == 0) refuse(fmt::format("{} holds no images or .npy files", folder));
  octet::quantize(model, samples, output, options);
}

}  // namespace

const char* octet_version(void) { return octet::version(); }

const char* octet_last_error(void) { return last_error; }

octet_status octet_options_create(octet_options** options) {
  return guarded([&] {
    required(options, "options");
    *options = new octet_options();
  });
}

octet_status octet_options_set_threads(octet_options* options, int32_t threads) {
  return guarded([&] {
    if (threads < 0) refuse(fmt::format("cannot use {} threads", threads));
    required(options, "options")->value.threads = threads;
  });
}

octet_status octet_options_set_isa(octet_options* options, const char* isa) {
  return guarded(
      [&] { required(options, "options")->value.isa = octet::parse_isa(required(isa, "isa")); });
}

octet_status octet_options_set_max_memory(octet_options* options, size_t bytes) {
  return guarded([&] { required(options, "options")->value.limits.max_memory = bytes; });
}

octet_status octet_options_set_max_nesting(octet_options* options, int32_t depth) {
  return guarded([&] { required(options, "options")->value.limits.max_nesting = depth; });
}

octet_status octet_options_set_max_loop_iterations(octet_options* options, int64_t count) {
  return guarded([&] { required(options, "options")->value.limits.max_loop_iterations = count; });
}

octet_status octet_options_set_skip_padding(octet_options* options, int skip) {
  return guarded([&] { required(options, "options")->value.skip_padding = skip != 0; });
}

octet_status octet_session_from_file(const char* path, const octet_options* options,
                                     octet_session** session) {
  return guarded([&] {
    required(session, "session");
    *session =
        new octet_session{octet::Session(required(path, "path"), options_or_defaults(options))};
  });
}

octet_status octet_session_from_memory(const void* bytes, size_t size, const octet_options* options,
                                       octet_session** session) {
  return guarded([&] {
    required(session, "session");
    const std::span model(static_cast<const std::byte*>(required(bytes, "bytes")), size);
    *session = new octet_session{octet::Session(model, options_or_defaults(options))};
  });
}

size_t octet_session_input_count(const octet_session* session) {
  return session != nullptr ? session->value.inputs().size() : 0;
}

size_t octet_session_output_count(const octet_session* session) {
  return session != nullptr ? session->value.outputs().size() : 0;
}

octet_status octet_session_input(const octet_session* session, size_t index, octet_spec* spec) {
  return guarded([&] { describe(required(session, "session")->value.inputs(), index, spec); });
}

octet_status octet_session_output(const octet_session* session, size_t index, octet_spec* spec) {
  return guarded([&] { describe(required(session, "session")->value.outputs(), index, spec); });
}

const char* octet_session_metadata(const octet_session* session, const char* key) {
  if (session == nullptr || key == nullptr) return nullptr;
  for (const auto& [name, value] : session->value.metadata()) {
    if (name == key) return value.c_str();
  }
  return nullptr;
}

octet_status octet_session_run(const octet_session* session, octet_tensor* const* inputs,
                               size_t input_count, octet_tensor** outputs, size_t output_count) {
  return guarded([&] {
    const octet::Session& model = required(session, "session")->value;
    check_array("inputs", inputs, input_count, model.inputs().size());
    check_array("outputs", outputs, output_count, model.outputs().size());
    run(model, inputs, outputs);
  });
}

octet_status octet_tensor_create(octet_type type, const int64_t* dims, int32_t rank, void* data,
                                 octet_tensor** tensor) {
  return guarded([&] {
    required(tensor, "tensor");
    const auto element = static_cast<octet::DataType>(type);
    if (element_size(element) == 0) refuse(fmt::format("{} is not an element type", type));
    if (rank < 0) refuse(fmt::format("a tensor cannot have rank {}", rank));
    const octet::Shape shape(std::span(rank > 0 ? required(dims, "dims") : dims, rank));
    *tensor = new octet_tensor{data != nullptr ? octet::Tensor::view(element, shape, data)
                                               : octet::Tensor(element, shape)};
  });
}

octet_status octet_tensor_from_image(const octet_session* session, const char* path,
                                     octet_tensor** tensor) {
  return guarded([&] {
    required(tensor, "tensor");
    const auto recipe = octet::preprocessing_for(required(session, "session")->value);
    *tensor = new octet_tensor{octet::preprocess(required(path, "path"), recipe)};
  });
}

octet_status octet_recipe_create(const octet_session* session, const char* json,
                                 octet_recipe** recipe) {
  return guarded([&] {
    required(recipe, "recipe");
    auto value = session != nullptr ? preprocessing_for(session->value) : octet::Preprocessing();
    // This interface has no way to warn.
    const auto strictly = [](const std::string& warning) { refuse(warning); };
    if (json != nullptr) value = parse_preprocessing(json, value, strictly);
    *recipe = new octet_recipe{value};
  });
}

octet_status octet_tensor_from_frames(const octet_recipe* recipe, const octet_frame* frames,
                                      size_t count, octet_placement* placements,
                                      octet_tensor** tensor) {
  return guarded([&] {
    const octet::PreparedFrames prepared =
        prepare(required(recipe, "recipe")->value, {required(frames, "frames"), count},
                *required(tensor, "tensor"));
    if (*tensor == nullptr) *tensor = new octet_tensor{prepared.input};
    for (size_t i = 0; placements != nullptr && i < count; ++i) {
      const octet::Placement& place = prepared.placements[i];
      placements[i] = {place.scale_x, place.scale_y, place.offset_x, place.offset_y};
    }
  });
}

octet_status octet_tensor_array(octet_tensor* tensor, octet_array* array) {
  return guarded([&] {
    octet::Tensor& value = required(tensor, "tensor")->value;
    *required(array, "array") = {.data = value.data(),
                                 .type = static_cast<octet_type>(value.type()),
                                 .rank = static_cast<int32_t>(value.shape().size()),
                                 .dims = value.shape().begin(),
                                 .size = value.size()};
  });
}

octet_status octet_quantize(const char* model, const char* calibration_folder, const char* output,
                            const octet_options* options) {
  return guarded([&] {
    quantize(required(model, "model"), required(calibration_folder, "calibration_folder"),
             required(output, "output"), options_or_defaults(options));
  });
}

void octet_options_free(octet_options* options) { delete options; }

void octet_recipe_free(octet_recipe* recipe) { delete recipe; }

void octet_session_free(octet_session* session) { delete session; }

void octet_tensor_free(octet_tensor* tensor) { delete tensor; }
