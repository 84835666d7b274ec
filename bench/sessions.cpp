// Usage: bench_sessions MODEL SESSIONS SECONDS
// Runs that many sessions at once, each with its own default workers, on inputs of zeros. Prints
// the CPU seconds to load and first run them, the peak memory in MiB, and their runs a second in
// all.

#include <octet/session.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Not `getrusage`, which counts the memory of the parent before the `exec`.
double peak_mebibytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes / 1024;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  std::vector<octet::Session> sessions;
  for (int count = std::stoi(argv[2]); count > 0; --count) sessions.emplace_back(argv[1]);
  octet::Feeds feeds;
  for (const octet::TensorSpec& input : sessions.at(0).inputs()) {
    octet::Shape shape = input.shape.value();
    for (int64_t& dim : shape) dim = std::abs(dim);
    feeds.push_back({input.name, octet::Tensor(input.type, shape)});
  }
  for (const octet::Session& session : sessions) session.run(feeds);
  const double load_seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;

  const double seconds = std::stod(argv[3]);
  const auto start = Clock::now();
  std::atomic<int> runs = 0;
  const auto keep_running = [&](const octet::Session& session) {
    for (std::vector<octet::Tensor> results; seconds_since(start) < seconds; ++runs) {
      session.run(feeds, results);
    }
  };
  std::vector<std::thread> callers;
  callers.reserve(sessions.size());
  for (const octet::Session& session : sessions)
    callers.emplace_back(keep_running, std::cref(session));
  for (std::thread& caller : callers) caller.join();
  std::printf("%f %f %f\n", load_seconds, peak_mebibytes(), runs / seconds_since(start));
}
