#include "longhaul/rundir/log_reader.hpp"

#include <algorithm>
#include <fstream>
#include <limits>

#include "longhaul/base/error.hpp"

#include "base/format_version.hpp"
#include "base/json.hpp"
#include "rundir/lines.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

constexpr double newest_log_format = 1;

// Takes a line's numbers as they are parsed. Building a tree first would take three times as long.
class Numbers final : public nlohmann::json_sax<Json> {
 public:
  Numbers() { line_.values.reserve(24); }

  std::optional<LogLine> result() && {
    refuse_newer_format("logging.jsonl", format_, newest_log_format);
    return has_step_ ? std::optional(std::move(line_)) : std::nullopt;
  }

  bool key(string_t& name) override {
    name_.assign(prefix_).append(name);
    line_.is_skipped |= name_ == "skipped";
    return true;
  }
  bool number_unsigned(number_unsigned_t value) override {
    if (name_ != "global_step") return number(static_cast<double>(value));
    line_.step = static_cast<int64_t>(value);
    has_step_ = line_.step >= 0;
    return true;
  }
  bool number_integer(number_integer_t value) override { return number(static_cast<double>(value)); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return number(value); }
  bool null() override { return number(std::numeric_limits<double>::quiet_NaN()); }
  bool boolean(bool /*value*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override {
    if (++depth_ == 2) prefix_ = name_ + '/';
    return true;
  }
  bool end_object() override {
    if (--depth_ < 2) prefix_.clear();
    return true;
  }
  bool start_array(size_t /*size*/) override {
    depth_ += 2;  // so deep that its numbers are left out
    return true;
  }
  bool end_array() override {
    depth_ -= 2;
    return true;
  }
  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

 private:
  bool number(double value) {
    if (name_ == "format_version") {
      format_ = value;
    } else if (name_ == "time") {
      line_.time = value > 0 ? value : 0;
    } else if (depth_ <= 2) {
      line_.values.emplace_back(name_, value);
    }
    return true;
  }

  LogLine line_;
  std::string prefix_, name_;
  int depth_ = 0;
  double format_ = 0;
  bool has_step_ = false;
};

}  // namespace

std::optional<double> LogLine::get(std::string_view name) const {
  const auto found = std::ranges::find_if(values, [&](const auto& value) { return value.first == name; });
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

std::optional<LogLine> parse_log_line(std::string_view text) {
  Numbers numbers;
  if (!Json::sax_parse(text.begin(), text.end(), &numbers)) return std::nullopt;
  return std::move(numbers).result();
}

std::optional<LogLine> take_baseline(LogLine& line) {
  if (line.step != 1) return std::nullopt;
  const auto is_its = [](const auto& value) { return value.first.starts_with(kBaselinePrefix); };
  LogLine baseline{.time = line.time};
  for (const auto& value : line.values) {
    if (is_its(value)) baseline.values.emplace_back("eval_" + value.first.substr(kBaselinePrefix.size()), value.second);
  }
  return std::erase_if(line.values, is_its) > 0 ? std::optional(baseline) : std::nullopt;
}

std::optional<LogLine> read_baseline(const fs::path& file) {
  std::ifstream in(file, std::ios::binary);
  for (std::string text; std::getline(in, text);) {
    if (std::optional<LogLine> line = parse_log_line(text)) {
      return line->step == 0 && line->is_evaluation() ? line : take_baseline(*line);
    }
  }
  return std::nullopt;
}

void read_log(const fs::path& file, const std::function<void(const LogLine&)>& take) {
  std::ifstream in(file, std::ios::binary);
  for (std::string text; std::getline(in, text);) {
    std::optional<LogLine> line = parse_log_line(text);
    if (!line) continue;
    if (const std::optional<LogLine> baseline = take_baseline(*line)) take(*baseline);
    take(*line);
  }
}

void read_log_backwards(const fs::path& file, const std::function<bool(const LogLine&)>& take, std::string_view text) {
  // It fails if a launch has just cut the log back.
  read_lines_backwards(file, text, [&](std::string_view candidate, int64_t /*offset*/) {
    const std::optional<LogLine> line = parse_log_line(candidate);
    return !line || take(*line);
  });
}

std::optional<LogLine> last_line_with(const fs::path& file, std::string_view field) {
  std::optional<LogLine> last;
  const auto take = [&](const LogLine& line) {
    last = line;
    return false;
  };
  read_log_backwards(file, take, str('"', field, '"'));
  return last;
}

}  // namespace longhaul::rundir
