#include <fmt/core.h>
#include <octet/trace.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>

#include "arguments.h"
#include "commands.h"
#include "console.h"
#include "describe.h"
#include "feeds.h"
#include "outputs.h"

namespace octet::cli {
namespace {

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

struct Timings {
  double load = 0;
  double first_run = 0;      ///< Includes making the plan.
  std::vector<double> runs;  ///< Sorted.
  double first_binding = 0;  ///< The part of the first run that went to planning.
  double binding = 0;        ///< That of the timed runs, on average.

  double median() const { return (runs[runs.size() / 2] + runs[(runs.size() - 1) / 2]) / 2; }
  double p90() const { return runs[runs.size() * 9 / 10]; }
};

/// Goes round `shapes` sets of feeds. Without a count, takes as many runs as fill about a second,
/// or one for each of several shapes.
void time_runs(const Session& session, const std::function<Feeds(int64_t)>& feeds_for,
               int64_t shapes, int count, Timings& timings) {
  std::vector<Tensor> results;
  Feeds feeds = feeds_for(0);
  const auto run = [&] {
    const Stopwatch stopwatch;
    session.run(feeds, results);
    return stopwatch.milliseconds();
  };
  timings.first_run = run();
  timings.first_binding = session.binding_milliseconds();
  const double warm = run();
  const double usual =
      shapes > 1 ? static_cast<double>(shapes) : std::clamp(1000 / warm, 5.0, 10000.0);
  const auto runs = static_cast<size_t>(count > 0 ? count : usual);
  const double before = session.binding_milliseconds();
  ProgressBar bar;
  while (timings.runs.size() < runs) {
    bar.update("Running", timings.runs.size(), runs);
    if (shapes > 1) feeds = feeds_for((std::ssize(timings.runs) + 1) % shapes);
    timings.runs.push_back(run());
  }
  timings.binding = (session.binding_milliseconds() - before) / static_cast<double>(runs);
  std::sort(timings.runs.begin(), timings.runs.end());
}

/// Time and work, of one step or of several.
struct Cost {
  double milliseconds = 0;
  double multiply_adds = 0;

  Cost& operator+=(const StepInfo& step) {
    milliseconds += step.milliseconds;
    multiply_adds += static_cast<double>(step.multiply_adds);
    return *this;
  }
  double gmacs() const { return milliseconds > 0 ? multiply_adds / milliseconds / 1e6 : 0; }

  /// A table row: time, share and rate, and then `rest`.
  std::vector<std::string> row(const Cost& total, std::vector<std::string> rest) const {
    rest.insert(rest.begin(),
                {fmt::format("{:.3f}", milliseconds),
                 fmt::format("{:.1f}%", 100 * milliseconds / std::max(total.milliseconds, 1e-9)),
                 multiply_adds > 0 ? fmt::format("{:.1f}", gmacs()) : ""});
    return rest;
  }
};

void print_profile(const std::vector<StepInfo>& steps) {
  Cost total;
  std::map<std::pair<std::string, std::string>, Cost> by_kernel;
  for (const StepInfo& step : steps) {
    total += step;
    by_kernel[{step.provider, step.kernel}] += step;
  }

  Table table(">>><<<<<");
  table.add({"ms", "share", "GMAC/s", "provider", "kernel", "operators", "output", "name"});
  for (const StepInfo& step : steps) {
    table.add((Cost() += step)
                  .row(total, {step.provider, describe_kernel(step), describe_ops(step),
                               describe_output(step), step.name}));
  }
  fmt::print("Steps\n");
  table.print();

  std::multimap<double, std::vector<std::string>, std::greater<>> slowest_first;
  for (const auto& [key, cost] : by_kernel) {
    slowest_first.emplace(cost.milliseconds, cost.row(total, {key.first, key.second}));
  }
  Table kernels(">>><<");
  for (const auto& [milliseconds, row] : slowest_first) kernels.add(row);
  kernels.add(total.row(total, {"all"}));
  fmt::print("Kernels\n");
  kernels.print();
}

void print_summary(const Session& session, const Feeds& feeds, const Feeds& last,
                   const Timings& timings) {
  std::vector<std::string> inputs;
  constexpr size_t kMostShown = 6;
  for (const auto& [name, tensor] : std::span(feeds).first(std::min(feeds.size(), kMostShown))) {
    const Shape& end = last[inputs.size()].tensor.shape();
    inputs.push_back(name + "=" + to_string(tensor.shape()) +
                     (end == tensor.shape() ? "" : " to " + to_string(end)));
  }
  if (feeds.size() > kMostShown)
    inputs.push_back(fmt::format("and {} more", feeds.size() - kMostShown));
  fmt::print("{} runs on {}, {} thread{}, {}\n", timings.runs.size(), to_string(session.isa()),
             session.threads(), session.threads() == 1 ? "" : "s", printable(join(inputs, " ")));
  Table table("<>");
  for (const auto& [name, milliseconds] : {std::pair{"median", timings.median()},
                                           {"fastest", timings.runs.front()},
                                           {"90th percentile", timings.p90()},
                                           {"binding, a run", timings.binding},
                                           {"load", timings.load},
                                           {"first run", timings.first_run},
                                           {"binding, first run", timings.first_binding}}) {
    table.add({name, fmt::format("{:.3f} ms", milliseconds)});
  }
  table.print();
}

Json profile_to_json(const std::vector<StepInfo>& steps) {
  Json list = Json::list();
  for (const StepInfo& step : steps) {
    Json entry = to_json(step);
    entry.set("median_ms", step.milliseconds);
    entry.set("gmac_per_s", (Cost() += step).gmacs());
    list.append(entry);
  }
  return list;
}

}  // namespace

void execute(const BenchCommand& command, const CommonOptions& common) {
  const auto guard = guard_files(command);
  const Stopwatch loading;
  const Session session(command.model, common.session_options());
  Timings timings;
  timings.load = loading.milliseconds();
  const ShapeRanges ranges(command.shapes);
  const Feeds given =
      within_memory(common.limits, [&] { return load_feeds(session, command.inputs); });
  const auto feeds_for = [&](int64_t index) {
    return within_memory(common.limits,
                         [&] { return complete_feeds(session, ranges.at(index), given); });
  };
  if (ranges.count() > 1) feeds_for(ranges.count() - 1);  // Too large an end is refused now.
  time_runs(session, feeds_for, ranges.count(), command.runs, timings);

  std::vector<StepInfo> steps;
  if (command.profile || !command.trace.empty()) {
    steps = session.profile(feeds_for(ranges.count() / 2), static_cast<int>(timings.runs.size()));
  }
  if (!command.trace.empty()) save_chrome_trace(command.trace, steps);

  if (!common.json) {
    if (command.profile) print_profile(steps);
    return print_summary(session, feeds_for(0), feeds_for(ranges.count() - 1), timings);
  }
  Json json = Json::object({{"median_ms", timings.median()},
                            {"min_ms", timings.runs.front()},
                            {"p90_ms", timings.p90()},
                            {"load_ms", timings.load},
                            {"first_run_ms", timings.first_run},
                            {"binding_ms", timings.binding},
                            {"first_binding_ms", timings.first_binding},
                            {"runs", timings.runs.size()},
                            {"threads", session.threads()},
                            {"isa", to_string(session.isa())}});
  if (command.profile) json.set("steps", profile_to_json(steps));
  json.print();
}

}  // namespace octet::cli
