#pragma once

#include <array>
#include <memory>
#include <vector>

#include "longhaul/checkpoint/export.hpp"
#include "longhaul/checkpoint/saver.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/rundir/resume.hpp"

// A run with no model: each stored value says where and when it belongs.
namespace longhaul::test {

constexpr std::array all_slots{checkpoint::Slot::weight, checkpoint::Slot::first_moment,
                               checkpoint::Slot::second_moment};

inline std::vector<float> sample_values(int64_t step, checkpoint::Slot slot, const Box& box) {
  std::vector<float> values;
  for (int64_t row = box.row; row < box.row + box.rows; ++row) {
    for (int64_t column = box.column; column < box.column + box.columns; ++column) {
      values.push_back(static_cast<float>(step * 1000 + static_cast<int>(slot) * 100 + row * 10 + column));
    }
  }
  return values;
}

inline checkpoint::Manifest sample_manifest(int64_t step, bool has_optimizer = true) {
  return {.progress = {step, step - 1, 1, 2, 3, int64_t{1} << 40U, {{"loss", 0.1 + 0.2}}},
          .has_optimizer = has_optimizer,
          .tensors = {{"matrix", {7, 5}}, {"vector", {3}}},
          .defining_keys = {{"learning_rate", "0.001"}},
          .data_fingerprint = "data",
          .source = {"", R"({"eos_token_id": 2})", "float32", {7}, "{{ messages }}"}};
}

inline checkpoint::Region region_of(const std::string& name, checkpoint::Slot slot, const Box& box,
                                    const std::shared_ptr<std::vector<float>>& values) {
  return {name, slot, box, [values] { return std::shared_ptr<const float>(values, values->data()); }};
}

// Two ranks split the columns of each tensor; any other number, the rows.
inline std::vector<checkpoint::Region> sample_regions(const checkpoint::Manifest& manifest,
                                                      const cluster::Communicator& ranks) {
  std::vector<checkpoint::Region> regions;
  for (const TensorInfo& tensor : manifest.tensors) {
    Box box = tensor.whole();
    int64_t &first = ranks.size() == 2 ? box.column : box.row, &count = ranks.size() == 2 ? box.columns : box.rows;
    first = count * ranks.rank() / ranks.size();
    count = count * (ranks.rank() + 1) / ranks.size() - first;
    for (const checkpoint::Slot slot : all_slots) {
      const auto values = std::make_shared<std::vector<float>>(sample_values(manifest.progress.step, slot, box));
      regions.push_back(region_of(tensor.name, slot, box, values));
    }
  }
  return regions;
}

inline bool holds_sample_values(const checkpoint::Checkpoint& checkpoint) {
  for (const TensorInfo& tensor : sample_manifest(0).tensors) {
    for (const checkpoint::Slot slot : all_slots) {
      for (const Box& box : {tensor.whole(), intersect(tensor.whole(), {1, 4, 1, 3})}) {
        std::vector<float> values(box.size());
        checkpoint.read(tensor.name, slot, box, values.data());
        if (values != sample_values(checkpoint.manifest().progress.step, slot, box)) return false;
      }
    }
  }
  return true;
}

inline checkpoint::SaveOutcome save_sample(checkpoint::Saver& saver, const checkpoint::Manifest& manifest,
                                           const cluster::Communicator& ranks) {
  saver.begin(manifest, sample_regions(manifest, ranks));
  return *saver.finish();
}

inline std::string sample_log_line(int64_t step, const std::string& more = "") {
  return str(R"({"global_step":)", step, more, R"(,"format_version":1})", '\n');
}

constexpr const char* sample_args = R"({"format_version": 1})";

// One launch that logs and saves every step up to `until`, and finishes if that is max_steps. Returns the step that it
// began at, or -1 if the run was finished already.
inline int64_t launch_sample(const RunConfig& config, int64_t until, const cluster::Communicator& ranks) {
  rundir::RunDirectory run(config, ranks);
  const auto checkpoint = rundir::find_checkpoint(config, run, ranks);
  if (run.finished_step() && run.finished_step() == config.max_steps) return -1;
  const int64_t start = checkpoint ? checkpoint->manifest().progress.step : 0;
  cluster::agree(ranks, "beginning", [&] {
    if (checkpoint && !holds_sample_values(*checkpoint)) fail("wrong values in ", checkpoint->directory());
    run.begin(start, sample_args);
  });
  checkpoint::Saver saver(ranks, run.path(), config.save_total_limit);
  for (int64_t step = start + 1; step <= until; ++step) {
    run.append_log(sample_log_line(step));
    checkpoint::Manifest manifest = sample_manifest(step, !config.save_only_model);
    manifest.source.directory = config.model;
    const std::string error = save_sample(saver, manifest, ranks).error;
    if (!error.empty()) throw cluster::Agreed(ExitCode::failed, error);
    run.note_checkpoint(step);
  }
  if (until == config.max_steps) {
    const std::filesystem::path last = until > start ? run.path() / str("checkpoint-", until) : checkpoint->directory();
    checkpoint::export_model(*rundir::open_checkpoint(last, ranks), run.path() / "final", 100, ranks);
  }
  run.set_status(until == config.max_steps ? "finished" : "stopped", until, "");
  return start;
}

}  // namespace longhaul::test
