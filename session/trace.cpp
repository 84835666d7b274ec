#include <octet/trace.h>

#include <nlohmann/json.hpp>

#include "runtime/platform/atomic_file.h"

namespace octet {

void save_chrome_trace(const std::filesystem::path& path, const std::vector<StepInfo>& steps) {
  using Json = nlohmann::json;
  Json events = Json::array();
  double microseconds = 0;
  for (const StepInfo& step : steps) {
    const double duration = step.milliseconds * 1000;
    events.push_back({{"name", step.name},
                      {"cat", step.provider},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", microseconds},
                      {"dur", duration},
                      {"args",
                       {{"kernel", step.kernel},
                        {"ops", step.ops},
                        {"output", step.output_shape ? to_string(*step.output_shape) : "?"},
                        {"multiply_adds", step.multiply_adds},
                        {"depth", step.depth}}}});
    microseconds += duration;
  }
  const Json trace = {{"traceEvents", events}, {"displayTimeUnit", "ms"}};
  write_file_atomically(path, trace.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace octet
