#include "longhaul/base/text.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <vector>

#include "longhaul/base/terminal.hpp"

#include "app/plan/output.hpp"

namespace longhaul::app {
namespace {

using Cells = std::vector<std::string>;

std::string plain(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

std::string percent(double share) { return fixed(100 * share, 0) + '%'; }

std::string time_text(double seconds) {
  constexpr double kMinute = 60, kHour = 3600, kDay = 86400;
  if (seconds < 1) return fixed(1000 * seconds, seconds < 0.01 ? 1 : 0) + " ms";
  if (seconds < 2 * kMinute) return fixed(seconds, 1) + " s";
  if (seconds < 2 * kHour) return fixed(seconds / kMinute, 1) + " min";
  return seconds < 4 * kDay ? fixed(seconds / kHour, 1) + " h" : fixed(seconds / kDay, 1) + " days";
}

std::string hours_text(double hours) { return hours < 100 ? fixed(hours, 1) : with_commas(std::llround(hours)); }

std::string margin(double needed, double capacity) {
  const double usable = kUsableShare * capacity;
  return str(needed <= usable ? "fits, " : "DOES NOT FIT, ", format_bytes(std::abs(usable - needed)),
             needed <= usable ? " below the " : " above the ", format_bytes(usable), " that can be used (",
             percent(kUsableShare), " of ", format_bytes(capacity), ')');
}

// A row with fewer cells than the first ends in one that runs on.
std::string aligned(const std::vector<Cells>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Cells& row : rows) {
    for (size_t column = 0; column + 1 < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const Cells& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      line +=
          str("  ", std::left, std::setw(column + 1 < row.size() ? static_cast<int>(widths[column]) : 0), row[column]);
    }
    text += printable_line(line) + '\n';
  }
  return text;
}

class Page {
 public:
  explicit Page(const Json& plan) : plan_(plan), on_gpu_(plan["device"] == "cuda") {}

  std::string text() && {
    const Json &all = plan_["parameters"], &active = plan_["active_parameters"], &trained = plan_["trained_parameters"];
    row("Model", with_commas(all), " parameters", active == all ? "" : str(", ", with_commas(active), " active"),
        trained == all ? "" : str(", ", with_commas(trained), " trained"));
    if (plan_.contains("frozen_model")) {
      const Json& frozen = plan_["frozen_model"];
      row("Frozen", "a ", plain(frozen["role"]), " of ", with_commas(frozen["parameters"]), " parameters");
    }
    row("Checkpoint", format_bytes(plan_["checkpoint_bytes"]));
    if (plan_.contains("table")) {
      add_range();
    } else {
      add_layout();
      add_memory();
      add_time();
      if (!plan_["alternatives"].empty()) add_table("Next best", plan_["alternatives"], false);
    }
    add_suggestion();
    return std::move(text_);
  }

 private:
  template <class... Parts>
  void row(const std::string& label, const Parts&... parts) {
    text_ += printable_line(str(std::left, std::setw(16), label, parts...)) + '\n';
  }

  std::string ranks_text(int64_t ranks) const {
    return counted(ranks, on_gpu_ ? plain(plan_["gpu"]) + " GPU" : "CPU rank");
  }

  void add_layout() {
    row("Layout", plain(plan_["description"]), ", on ", ranks_text(plan_["ranks"]),
        plan_["nodes"] > 1 ? " in " + counted(plan_["nodes"], "node") : "");
    row("Why", plain(plan_["reason"]));
    row("Batch", counted(plan_["global_batch_size"], "row"), " of up to ", with_commas(plan_["row_tokens"]),
        " tokens; micro-batch ", plan_["micro_batch_size"], ", accumulation ", plan_["gradient_accumulation_steps"],
        ", data ranks idle ", percent(plan_["data_idle_share"]));
    if (plan_.contains("elasticity"))
      row("Elasticity", "even on ", join(plan_["elasticity"]["valid_gpus"]), " data ranks");
    add_steps();
    if (plan_["layers_by_stage"].size() > 1) {
      row("Pipeline", "layers ", join(plan_["layers_by_stage"]), "; idle ", percent(plan_["pipeline_idle_share"]));
    }
    row("Traffic", format_bytes(plan_["bytes_sent_per_step"]), " sent by a rank each step");
  }

  void add_steps() {
    const std::string done =
        plan_["steps_done"] > 0 ? str(", ", with_commas(plan_["steps_done"]), " of them done") : "";
    if (plan_.contains("stream")) return row("Steps", plain(plan_["stream"]["length"]), done);
    row("Steps",
        plan_["steps"].is_null() ? "unknown without the data or max_steps" : with_commas(plan_["steps"]) + done);
  }

  void add_memory() {
    row("Memory", "an estimate for the fullest rank, ", plain(plan_["recomputation"]));
    for (const auto& part : plan_["memory"].items()) {
      std::string note;
      if (part.key() == "total") note = ": " + margin(part.value(), plan_["device_memory"]);
      if (part.key() == "offloaded") note = " more, in host memory";
      if (part.key() == "save_copy") note = " more in host memory, if there is room to save in the background";
      if (part.value() != 0) row("  " + part.key(), format_bytes(part.value()), note);
    }
    const double needed = plan_["host_bytes_per_node"];
    const Json& given = plan_["host_memory"];
    row("Host memory", format_bytes(needed), " a node",
        given.is_null() ? "; give --host_memory to have that checked" : ": " + margin(needed, given));
  }

  void add_time() {
    const Json& speed = plan_["speed"];
    const std::string source = speed == "measured" ? "measured in this run"
                               : speed == "scaled" ? "an estimate, scaled by this run's speed under another layout"
                                                   : "an estimate";
    row("A step", time_text(plan_["step_seconds"]), ", ", source);
    if (speed != "measured") {
      double total = 0;
      for (const Json& seconds : plan_["estimated_seconds"]) total += seconds.get<double>();
      for (const auto& part : plan_["estimated_seconds"].items()) {
        const std::string share = percent(part.value().get<double>() / total);
        if (share != "0%") row("  " + part.key(), share);
      }
    }
    if (plan_["seconds_left"].is_null()) return;
    const Json &hours = plan_["gpu_hours"], &allocations = plan_["allocations"];
    row("To the end", speed == "measured" ? "" : "an estimated ", time_text(plan_["seconds_left"]),
        hours.is_null() ? "" : str(", ", hours_text(hours), " GPU-hours"),
        allocations.is_null() ? ", but no step ends within an allocation"
                              : ", in " + counted(allocations, "allocation"),
        " of ", time_text(plan_["time_limit_seconds"]));
  }

  void add_range() {
    const Json& table = plan_["table"];
    const bool is_one_batch = std::ranges::all_of(table, [&](const Json& one) {
      return one.contains("refusal") || one["global_batch_size"] == plan_["global_batch_size"];
    });
    row("Batch", is_one_batch ? counted(plan_["global_batch_size"], "row") : "set by the first launch's ranks; rows",
        " of up to ", with_commas(plan_["row_tokens"]), " tokens");
    if (is_one_batch) add_steps();
    row("A node", ranks_text(plan_["ranks"].get<int64_t>() / plan_["nodes"].get<int64_t>()), " of ",
        format_bytes(plan_["device_memory"]), ", of which ", percent(kUsableShare), " can be used");
    add_table("By nodes", table, true);
  }

  Cells cells_of(const Json& one) const {
    if (one.contains("refusal")) return {"impossible: " + plain(one["refusal"])};
    const double spare = one["spare_bytes"];
    const std::string mark = one["speed"] == "measured" ? "" : "~";
    const Json &seconds = one["seconds_left"], &hours = one["gpu_hours"], &allocations = one["allocations"];
    Cells cells{plain(one["description"]), format_bytes(one["total_bytes"]),
                (spare < 0 ? "-" : "") + format_bytes(std::abs(spare)), format_bytes(one["host_bytes_per_node"])};
    if (!one["fits"].get<bool>()) {
      cells.emplace_back(spare < 0 ? "DOES NOT FIT" : "DOES NOT FIT in host memory");
      return cells;
    }
    cells.push_back(mark + time_text(one["step_seconds"]));
    cells.push_back(seconds.is_null() ? "-" : mark + time_text(seconds));
    if (on_gpu_) cells.push_back(hours.is_null() ? "-" : mark + hours_text(hours));
    cells.push_back(allocations.is_null() ? "-" : mark + with_commas(allocations));
    return cells;
  }

  void add_table(const std::string& label, const Json& layouts, bool has_nodes) {
    row(label, "memory is estimated, and so are the figures marked ~; an allocation has ",
        time_text(plan_["time_limit_seconds"]));
    std::vector<Cells> rows{{"layout", "a rank", "spare", "host a node", "a step", "to the end", "allocations"}};
    if (on_gpu_) rows[0].insert(rows[0].end() - 1, "GPU-hours");
    if (has_nodes) rows[0].insert(rows[0].begin(), "nodes");
    for (const Json& one : layouts) {
      Cells& cells = rows.emplace_back(cells_of(one));
      if (has_nodes) cells.insert(cells.begin(), plain(one["nodes"]));
    }
    text_ += aligned(rows);
  }

  void add_suggestion() {
    const Json& suggestion = plan_["suggestion"];
    if (suggestion.is_null()) return row("Suggestion", plain(plan_["misfit"]));
    if (suggestion["memory"] == plan_["memory"] && suggestion["keys"] == plan_["keys"]) return;
    row("Suggestion", "without the layout and memory keys, ", ranks_text(plan_["ranks"]), " would take ",
        plain(suggestion["description"]), ": ", format_bytes(suggestion["total_bytes"]), " a rank, and ",
        suggestion["speed"] == "measured" ? "" : "an estimated ", time_text(suggestion["step_seconds"]), " a step");
    for (const auto& key : suggestion["keys"].items()) text_ += str("  ", key.key(), ": ", plain(key.value()), '\n');
  }

  const Json& plan_;
  bool on_gpu_;
  std::string text_;
};

}  // namespace

std::string plan_text(const Json& plan) { return Page(plan).text(); }

}  // namespace longhaul::app
