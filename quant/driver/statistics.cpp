#include "quant/driver/statistics.h"

#include <mutex>

#include "runtime/fail.h"
#include "runtime/platform/atomic_file.h"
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

CalibrationStatistics::CalibrationStatistics() : state_(std::make_unique<State>()) {}

CalibrationStatistics::CalibrationStatistics(const std::filesystem::path& file)
    : CalibrationStatistics() {
  const InputFile input(file);
  try {
    state_->table = quant::StatisticsTable::from_json(input.read(0, input.size()));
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
