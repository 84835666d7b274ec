#include <fmt/core.h>

#include <map>

#include "commands.h"
#include "console.h"
#include "describe.h"
#include "feeds.h"

namespace octet::cli {
namespace {

Json list_to_json(const auto& items) {
  Json list = Json::list();
  for (const auto& item : items) list.append(to_json(item));
  return list;
}

void print_json(const Session& session, const std::vector<StepInfo>& steps) {
  Json metadata = Json::object();
  for (const auto& [key, value] : session.metadata()) metadata.set(key, value);
  Json::object({{"inputs", list_to_json(session.inputs())},
                {"outputs", list_to_json(session.outputs())},
                {"metadata", metadata},
                {"isa", to_string(session.isa())},
                {"padding", Json::object({{"skipped", session.padding().skipped},
                                          {"mask", session.padding().mask},
                                          {"reason", session.padding().reason}})},
                {"steps", list_to_json(steps)},
                {"binding_ms", session.binding_milliseconds()}})
      .print();
}

void print_specs(std::string_view title, const std::vector<TensorSpec>& specs) {
  fmt::print("{}\n", title);
  Table table("<<<");
  for (const TensorSpec& spec : specs) {
    table.add({spec.name, to_string(spec.type), describe_shape(spec)});
  }
  table.print();
}

void print_metadata(const Session& session) {
  constexpr size_t kLongest = 300;
  if (session.metadata().empty()) return;
  fmt::print("Metadata\n");
  Table table("<<");
  for (const auto& [key, value] : session.metadata()) {
    const size_t shown = std::min(value.find('\n'), kLongest);
    table.add({key, value.substr(0, shown) + (value.size() > shown ? "..." : "")});
  }
  table.print();
}

void print_padding(const PaddingInfo& padding) {
  const std::string text = padding.skipped ? fmt::format("skipped where '{}' is 0", padding.mask)
                                           : "not skipped: " + padding.reason;
  fmt::print("Padding is {}\n", printable(text));
}

void print_steps(const std::vector<StepInfo>& steps, Isa isa) {
  fmt::print("Steps on {}\n", to_string(isa));
  Table table("><<<<<");
  table.add({"", "provider", "kernel", "operators", "output", "name"});
  std::map<std::string, std::pair<int, double>> providers;
  double multiply_adds = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepInfo& step = steps[i];
    const std::string note = step.reason.empty() ? "" : "  (not int8: " + step.reason + ")";
    table.add({std::to_string(i), step.provider, describe_kernel(step), describe_ops(step),
               describe_output(step), step.name + note});
    providers[step.provider].first += 1;
    providers[step.provider].second += static_cast<double>(step.multiply_adds);
    multiply_adds += static_cast<double>(step.multiply_adds);
  }
  table.print();

  fmt::print("{:.1f} million multiply-adds\n", multiply_adds / 1e6);
  Table totals("<>>");
  for (const auto& [provider, total] : providers) {
    totals.add({provider, fmt::format("{} of {} steps", total.first, steps.size()),
                fmt::format("{:.1f}%", 100 * total.second / std::max(multiply_adds, 1.0))});
  }
  totals.print();
}

}  // namespace

void execute(const InspectCommand& command, const CommonOptions& common) {
  const Session session(command.model, common.session_options());
  const auto steps = [&] {
    return session.steps(
        within_memory(common.limits, [&] { return complete_feeds(session, command.shapes); }));
  };
  if (common.json) return print_json(session, steps());
  // These come first because they help in choosing --shape, should it be needed.
  print_specs("Inputs", session.inputs());
  print_specs("Outputs", session.outputs());
  print_metadata(session);
  if (common.skip_padding) print_padding(session.padding());
  print_steps(steps(), session.isa());
  fmt::print("Binding these shapes took {:.3f} ms\n", session.binding_milliseconds());
}

}  // namespace octet::cli
