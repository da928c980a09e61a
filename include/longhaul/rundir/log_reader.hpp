#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Reads logging.jsonl, also while it is written. A missing file is an empty log, torn or damaged lines are passed over,
// and a newer format is refused.
namespace longhaul::rundir {

// Unless eval_on_start gives it a line, the evaluation of step 0 is in the first step's, with this in place of "eval_".
constexpr std::string_view kBaselinePrefix = "baseline_";
constexpr std::string_view kDatasetLoss = "eval_dataset_loss/";  // and then the dataset's name

struct LogLine {
  int64_t step = 0;
  double time = 0;  // since 1970
  bool is_skipped = false;
  std::vector<std::pair<std::string, double>> values;  // nested ones as "timers/forward"; NaN for one not finite

  std::optional<double> get(std::string_view name) const;
  bool is_evaluation() const { return get("eval_loss").has_value(); }
};

std::optional<LogLine> parse_log_line(std::string_view text);

// Takes that evaluation out of the line, as the line that it would have been. Nothing if it has none.
std::optional<LogLine> take_baseline(LogLine& line);

// The evaluation of step 0, in either form.
std::optional<LogLine> read_baseline(const std::filesystem::path& file);

// A baseline comes as a line of its own.
void read_log(const std::filesystem::path& file, const std::function<void(const LogLine&)>& take);

// The last line first, for as long as `take` returns true. Only lines that contain `text` are parsed.
void read_log_backwards(const std::filesystem::path& file, const std::function<bool(const LogLine&)>& take,
                        std::string_view text = "");

// The last line that has a field of this name.
std::optional<LogLine> last_line_with(const std::filesystem::path& file, std::string_view field);

}  // namespace longhaul::rundir
