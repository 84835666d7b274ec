// An ordinary program on ONNX Runtime's C++ header, which knows nothing of octet.
//
// Usage: linked_program MODEL THREADS RUNS OUTPUT INPUT...
// Each input is a file of its rank, its dimensions (all int64) and its elements. The first output's
// floats go to OUTPUT. It prints the best run's milliseconds.

#include <onnxruntime_cxx_api.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <iterator>

namespace {

Ort::Value view_of(std::string& file, ONNXTensorElementDataType type) {
  const auto* header = reinterpret_cast<const int64_t*>(file.data());
  const size_t skipped = (1 + header[0]) * sizeof(int64_t);
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(memory, file.data() + skipped, file.size() - skipped, header + 1,
                                  header[0], type);
}

void run(const std::vector<std::string>& arguments) {
  const Ort::Env env;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(std::stoi(arguments.at(1)));
  Ort::Session session(env, arguments[0].c_str(), options);
  const Ort::AllocatorWithDefaultOptions allocator;

  std::vector<std::string> files(session.GetInputCount());
  std::vector<Ort::AllocatedStringPtr> owners;
  std::vector<const char*> names;
  std::vector<Ort::Value> inputs;
  for (size_t i = 0; i < files.size(); ++i) {
    std::ifstream file(arguments.at(4 + i), std::ios::binary);
    files[i].assign(std::istreambuf_iterator<char>(file), {});
    const Ort::TypeInfo type = session.GetInputTypeInfo(i);
    inputs.push_back(view_of(files[i], type.GetTensorTypeAndShapeInfo().GetElementType()));
    names.push_back(owners.emplace_back(session.GetInputNameAllocated(i, allocator)).get());
  }
  const char* wanted = owners.emplace_back(session.GetOutputNameAllocated(0, allocator)).get();

  using Clock = std::chrono::steady_clock;
  auto best = Clock::duration::max();
  std::vector<Ort::Value> outputs;
  for (int count = std::stoi(arguments.at(2)); count > 0; --count) {
    const auto start = Clock::now();
    outputs = session.Run({}, names.data(), inputs.data(), inputs.size(), &wanted, 1);
    best = std::min(best, Clock::now() - start);
  }
  const size_t floats = outputs.at(0).GetTensorTypeAndShapeInfo().GetElementCount();
  std::ofstream(arguments.at(3), std::ios::binary)
      .write(outputs[0].GetTensorData<char>(), floats * sizeof(float));
  std::cout << std::chrono::duration<double, std::milli>(best).count() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
