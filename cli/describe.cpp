#include "describe.h"

#include "console.h"
#include "runtime/formats/npy.h"

namespace octet::cli {

std::string describe_shape(const TensorSpec& spec) {
  if (!spec.shape) return "unknown";
  if (spec.shape->empty()) return "scalar";
  std::vector<std::string> dims;
  for (const int64_t dim : *spec.shape) {
    const std::string& name = spec.dim_names[dims.size()];
    dims.push_back(dim >= 0 ? std::to_string(dim) : name.empty() ? "?" : name);
  }
  return join(dims, " x ");
}

std::string describe_ops(const StepInfo& step) {
  std::vector<std::string> ops = step.ops;
  std::erase(ops, "QuantizeLinear");
  std::erase(ops, "DequantizeLinear");
  return join(ops.empty() ? step.ops : ops, "+");
}

std::string describe_kernel(const StepInfo& step) {
  return std::string(2 * static_cast<size_t>(step.depth), ' ') + step.kernel;
}

std::string describe_output(const StepInfo& step) {
  return step.output_shape ? to_string(*step.output_shape) : "?";
}

Json to_json(const TensorSpec& spec) {
  Json shape = spec.shape ? Json::list() : Json();
  for (size_t axis = 0; spec.shape && axis < spec.shape->size(); ++axis) {
    const int64_t dim = (*spec.shape)[axis];
    const std::string& name = spec.dim_names[axis];
    shape.append(dim >= 0 ? Json(dim) : name.empty() ? Json() : Json(name));
  }
  return Json::object({{"name", spec.name}, {"type", to_string(spec.type)}, {"shape", shape}});
}

Json to_json(const StepInfo& step) {
  return Json::object({
      {"name", step.name},
      {"provider", step.provider},
      {"kernel", step.kernel},
      {"ops", Json::list(step.ops)},
      {"reason", step.reason},
      {"output_shape", step.output_shape ? Json::list(*step.output_shape) : Json()},
      {"multiply_adds", step.multiply_adds},
      {"depth", step.depth},
  });
}

void save_and_report(const std::string& key, const std::vector<TensorFile>& tensors, bool json) {
  Json list = Json::list();
  Table table("<<<<");
  AtomicFiles files;
  for (const auto& [name, tensor, file] : tensors) {
    write_npy(files.add(file), tensor);
    const std::string type = to_string(tensor.type());
    list.append(Json::object(
        {{"name", name}, {"type", type}, {"shape", Json::list(tensor.shape())}, {"file", file}}));
    table.add({name, type, to_string(tensor.shape()), file});
  }
  files.commit();
  json ? Json::object({{key, list}}).print() : table.print();
}

}  // namespace octet::cli
