// octet's side of a race. It speaks the protocol that engines.py describes.

#include <octet/octet.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>

namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

class Worker {
 public:
  explicit Worker(const Json& job) : model_(job.at("model").get<std::string>()) {
    options_.threads = job.at("threads");
    if (!job.at("isa").is_null()) options_.isa = octet::parse_isa(job.at("isa").get<std::string>());
    for (const auto& [name, path] : job.at("inputs").items()) {
      feeds_.push_back({name, octet::load_npy(path.get<std::string>())});
    }
  }

  Json answer(const Json& request) {
    if (request.contains("load")) return load();
    if (request.contains("save")) return save(request.at("save").get<std::string>());
    if (request.contains("time")) return time(request.at("time"));
    return 1000.0 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  }

 private:
  double load() {
    const auto start = Clock::now();
    session_.emplace(model_, options_);
    session_->run(feeds_, results_);
    return milliseconds_since(start);
  }

  size_t save(const std::filesystem::path& folder) const {
    for (size_t i = 0; i < results_.size(); ++i) {
      octet::save_npy(folder / (std::to_string(i) + ".npy"), results_[i]);
    }
    return results_.size();
  }

  Json time(double budget_ms) {
    const auto turn = Clock::now();
    std::vector<double> times;
    do {
      const auto start = Clock::now();
      session_->run(feeds_, results_);
      times.push_back(milliseconds_since(start));
    } while (milliseconds_since(turn) < budget_ms);
    std::ranges::sort(times);
    return {times[0], times[(times.size() - 1) / 2]};
  }

  std::filesystem::path model_;
  octet::SessionOptions options_;
  octet::Feeds feeds_;
  std::optional<octet::Session> session_;
  std::vector<octet::Tensor> results_;
};

}  // namespace

int main() try {
  std::string line;
  std::getline(std::cin, line);
  Worker worker(Json::parse(line));
  std::cout << 0 << std::endl;
  while (std::getline(std::cin, line)) std::cout << worker.answer(Json::parse(line)) << std::endl;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
