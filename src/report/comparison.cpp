#include "report/comparison.hpp"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "longhaul/base/terminal.hpp"
#include "longhaul/base/text.hpp"

#include "base/utf8.hpp"
#include "config/keys.hpp"
#include "report/config_section.hpp"
#include "report/wording.hpp"

namespace longhaul::report {
namespace {

namespace fs = std::filesystem;
using rundir::RunOverview;

constexpr size_t kLongestCell = 60;  // bytes, on a terminal

std::vector<std::string> short_names(const std::vector<NamedRun>& runs) {
  std::vector<fs::path> paths;
  paths.reserve(runs.size());
  for (const NamedRun& named : runs)
    paths.push_back((fs::absolute(named.directory) / "").lexically_normal().parent_path());
  fs::path shared = paths.front().parent_path();
  for (const fs::path& path : paths) {
    const fs::path parent = path.parent_path();
    while (std::ranges::mismatch(shared, parent).in1 != shared.end()) shared = shared.parent_path();
  }
  std::vector<std::string> names;
  names.reserve(paths.size());
  for (const fs::path& path : paths) names.push_back(path.lexically_relative(shared));
  return names;
}

// What launches resolve for themselves, such as the layout, counts only if it alters the result or a user set it.
std::vector<std::string> differing_keys(const std::vector<NamedRun>& runs, const std::vector<Json>& args) {
  std::vector<std::string> keys;
  for (const std::string& name : key_names()) {
    std::set<std::string> values;
    bool matters = find_key(name)->effect != Effect::free;
    for (size_t at = 0; at < runs.size(); ++at) {
      if (!args[at].contains(name)) continue;
      values.insert(args[at][name].dump());
      const auto& given = runs[at].run.allocations.subject.given_keys;
      matters = matters || !given || given->contains(name);
    }
    if (values.size() > 1 && matters && name != "output_dir") keys.push_back(name);
  }
  return keys;
}

struct Column {
  std::string heading;
  std::function<std::string(const RunOverview&)> cell;  // "-" for a run that has no value
};

std::vector<Column> result_columns() {
  using Line = std::optional<rundir::LogLine> RunOverview::*;
  const auto value = [](const RunOverview& run, Line line, const char* field) {
    return run.*line ? (run.*line)->get(field) : std::nullopt;
  };
  const auto number = [=](Line line, const char* field, int decimals) {
    return [=](const RunOverview& run) { return figure(value(run, line, field), decimals); };
  };
  const auto share = [=](Line line, const char* field) {
    return [=](const RunOverview& run) { return percent(value(run, line, field)); };
  };
  return {
      {"state", [](const RunOverview& run) { return run.was_killed ? "killed" : run.state; }},
      {"step",
       [](const RunOverview& run) { return str(run.global_step, run.last_step ? str('/', *run.last_step) : ""); }},
      {"loss", number(&RunOverview::training, "loss", 4)},
      {"baseline", number(&RunOverview::baseline, "eval_loss", 4)},
      {"eval loss", number(&RunOverview::evaluation, "eval_loss", 4)},
      {"at best", number(&RunOverview::best, "eval_loss", 4)},
      {"best step", [](const RunOverview& run) { return run.best ? str(run.best->step) : "-"; }},
      {"accuracy", share(&RunOverview::evaluation, "eval_token_acc")},
      {"chosen wins", share(&RunOverview::evaluation, "eval_rewards/accuracies")},
      {"tokens/s", number(&RunOverview::training, "tokens_per_second", 0)},
      {"left", [](const RunOverview& run) { return run.seconds_left > 0 ? format_duration(*run.seconds_left) : "-"; }}};
}

// Its end is kept too, which is where paths differ.
std::string shortened(const std::string& text) {
  if (text.size() <= kLongestCell) return text;
  return with_replacement_characters(
      str(text.substr(0, kLongestCell / 3), "...", text.substr(text.size() - kLongestCell / 2)));
}

}  // namespace

Comparison::Comparison(const std::vector<NamedRun>& runs) : names(short_names(runs)), headings{"run"} {
  for (size_t at = 0; at < runs.size(); ++at) {
    args.push_back(read_args(runs[at].run.args_file));
    rows.push_back({names[at]});
  }
  for (const Column& column : result_columns()) {
    if (std::ranges::all_of(runs, [&](const NamedRun& named) { return column.cell(named.run) == "-"; })) continue;
    headings.push_back(column.heading);
    for (size_t at = 0; at < runs.size(); ++at) rows[at].push_back(column.cell(runs[at].run));
  }
  keys = differing_keys(runs, args);
  for (const std::string& key : keys) {
    headings.push_back(key);
    for (size_t at = 0; at < runs.size(); ++at) {
      rows[at].push_back(args[at].contains(key) ? shown_value(key, args[at][key], " ") : "-");
    }
  }
}

std::string comparison_text(const std::vector<NamedRun>& runs) {
  const Comparison comparison(runs);
  std::vector<std::vector<std::string>> rows{comparison.headings};
  std::string failures;
  for (size_t at = 0; at < runs.size(); ++at) {
    std::vector<std::string>& row = rows.emplace_back(comparison.rows[at]);
    std::transform(row.begin() + 1, row.end(), row.begin() + 1, shortened);
    if (runs[at].run.state == "failed") failures += printable_line(str(row[0], ": ", runs[at].run.reason)) + '\n';
  }
  return text_table(rows, "") + failures;
}

std::string comparison_json(const std::vector<NamedRun>& runs) {
  const Comparison comparison(runs);
  Json all = Json::array();
  for (size_t at = 0; at < runs.size(); ++at) {
    Json& one = all.emplace_back(json_from(rundir::to_json(runs[at].run)));
    one["directory"] = with_replacement_characters(runs[at].directory.string());
    one["keys"] = Json::object();
    for (const std::string& key : comparison.keys) {
      if (comparison.args[at].contains(key)) one["keys"][key] = comparison.args[at][key];
    }
  }
  return all.dump();
}

}  // namespace longhaul::report
