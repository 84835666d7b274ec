#include "quant/driver/statistics.h"

#include <mutex>

#include "runtime/fail.h"
#include "runtime/platform/atomic_file.h"
#include "runtime/platform/file_guard.h"
#include "runtime/platform/input_file.h"

namespace octet {

struct CalibrationStatistics::State {
  std::mutex mutex;
  quant::StatisticsTable table;
};

quant::StatisticsTable StatisticsAccess::snapshot(const CalibrationStatistics& statistics) {
  const std::lock_guard lock(statistics.state_->mutex);
  return statistics.state_->table;
}

void note_samples(const Samples& samples) {
  if (!FileGuard::would_replace_files()) return;
  for (size_t i = 0; i < samples.size(); ++i) FileGuard::note_input(samples.name(i), "is a sample");
}

CalibrationStatistics::CalibrationStatistics() : state_(std::make_unique<State>()) {}

CalibrationStatistics::CalibrationStatistics(const std::filesystem::path& file)
    : CalibrationStatistics() {
  const std::string text = read_whole_file(file, UINT64_MAX);
  try {
    state_->table = quant::StatisticsTable::from_json(text);
  } catch (const Error& error) {
    fail_within(file.string() + " is not a file of statistics", error);
  }
}

CalibrationStatistics::CalibrationStatistics(CalibrationStatistics&&) noexcept = default;
CalibrationStatistics& CalibrationStatistics::operator=(CalibrationStatistics&&) noexcept = default;
CalibrationStatistics::~CalibrationStatistics() = default;

bool CalibrationStatistics::wants(const std::string& /*value*/) { return true; }

void CalibrationStatistics::observe(const std::string& value, const Tensor& tensor) {
  const std::lock_guard lock(state_->mutex);
  state_->table.add(value, tensor, true);
}

void CalibrationStatistics::merge(const CalibrationStatistics& other) {
  const quant::StatisticsTable table = StatisticsAccess::snapshot(other);
  const std::lock_guard lock(state_->mutex);
  state_->table.merge(table);
}

void CalibrationStatistics::save(const std::filesystem::path& file) const {
  write_file_atomically(file, StatisticsAccess::snapshot(*this).to_json());
}

}  // namespace octet
