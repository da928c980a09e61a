#include "train/continuity.hpp"

#include <algorithm>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/adapter.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/plan/batch.hpp"
#include "longhaul/plan/tower_costs.hpp"
#include "longhaul/rundir/begun.hpp"
#include "longhaul/rundir/resume.hpp"
#include "longhaul/weights/initial.hpp"

#include "base/json.hpp"

namespace longhaul::train {
namespace {

constexpr const char *kDeviceRows = "rows_per_device", *kLength = "max_steps";

std::string device_rows(const RunConfig& run) { return std::to_string(rows_per_device(run).value_or(0)); }

constexpr const char* kNoLength = "none";

std::string length_text(int64_t steps) { return steps == Timeline::kUnscheduled ? kNoLength : std::to_string(steps); }
int64_t length_of(const std::string& text) { return text == kNoLength ? Timeline::kUnscheduled : std::stoll(text); }

// A checkpoint is read by names, and its order is that of the release that wrote it.
std::vector<TensorInfo> by_name(std::vector<TensorInfo> tensors) {
  std::ranges::sort(tensors, {}, &TensorInfo::name);
  return tensors;
}

}  // namespace

rundir::BegunModel share_begun_model(const RunConfig& config, const cluster::Communicator& ranks) {
  constexpr std::string_view kOperation = "reading which model the run began with";
  rundir::BegunModel begun;
  cluster::agree(ranks, kOperation, [&] {
    if (ranks.is_root()) begun = rundir::begun_model(config);
  });
  std::string copy = begun.copy;
  ranks.broadcast(kOperation, begun.revision);
  ranks.broadcast(kOperation, begun.teacher_revision);
  ranks.broadcast(kOperation, copy);
  begun.copy = copy;
  return begun;
}

void adopt_begun_values(RunConfig& run, const rundir::RunDirectory& directory, const cluster::Communicator& ranks) {
  constexpr std::string_view kOperation = "reading what the run began with";
  std::string text;
  cluster::agree_patiently(ranks, kOperation, [&] {
    if (!ranks.is_root()) return;
    const auto begun = rundir::begun_definition(run, directory.checkpoints(), directory.finished_step().has_value());
    if (begun) text = Json(*begun).dump();
  });
  ranks.broadcast(kOperation, text);
  cluster::agree(ranks, kOperation, [&] {
    run.has_begun = !text.empty();
    if (run.has_begun) run = keep_begun_values(run, Json::parse(text).get<Definition>());
  });
}

std::optional<int64_t> fixed_global_batch(const checkpoint::Manifest& stored, const RunConfig& run) {
  if (stored.defining_keys.at(kDeviceRows) != device_rows(run)) return std::nullopt;
  return std::stoll(stored.defining_keys.at("global_batch_size"));
}

std::map<std::string, std::string> run_definition(const Workload& work, const Timeline& timeline,
                                                  const std::string& model_fingerprint) {
  RunConfig run = work.run;
  if (!work.model.tower) {  // ms-swift's configs have these keys for any model
    run.freeze_vit = run.freeze_aligner = true;
    run.vit_lr = run.aligner_lr = std::nullopt;
  }
  if (work.model.split_limits().experts == 0) run.router_aux_loss_coef = run.moe_aux_loss_coeff = 0;  // likewise
  std::map<std::string, std::string> keys = defining_keys(run);
  keys["model"] = model_fingerprint;
  keys[kDeviceRows] = device_rows(work.run);
  keys[kLength] = length_text(timeline.scheduled_steps());
  return keys;
}

void hold_random_tower(Workload& work, const checkpoint::Checkpoint* resumed) {
  if (work.run.model_init != "random") return;
  if (resumed != nullptr) return weights::hold_stored_tower(resumed->manifest(), work.model);
  if (may_have_pictures(work)) work.model.hold_tower();
}

void describe_tuning(const Workload& work, checkpoint::Manifest& manifest) {
  const Tuning tuning = work.tuning();
  manifest.tensors.clear();
  manifest.base.tensors.clear();
  for (const Part& part : model_parts(work.model, tuning)) {
    (tuning.trains(part) ? manifest.tensors : manifest.base.tensors).push_back(part.tensor);
  }
  if (manifest.base.tensors.empty()) return;
  const std::string& named = work.run.model;
  manifest.base.model =
      std::filesystem::is_directory(named) ? std::filesystem::absolute(named).lexically_normal().string() : named;
  if (tuning.rank > 0)
    manifest.adapter_config = checkpoint::to_json(checkpoint::AdapterConfig{
        with_parameters_apart(without_towers(tuning, work.model), work.model), manifest.base.model});
}

void check_continues(const checkpoint::Manifest& stored, const checkpoint::Manifest& present, const RunConfig& run) {
  std::map<std::string, std::string> keys = present.defining_keys;
  keys.erase(rundir::kRevisionKey);  // the model's fingerprint decides
  keys.erase(rundir::kTeacherRevisionKey);
  keys.erase(kReferenceRevisionKey);
  keys.erase(kDeviceRows);  // only the global batch that comes of it matters
  const auto tower = keys.extract(kTowerKey);
  const auto stored_tower = stored.defining_keys.find(kTowerKey);
  if (tower && stored_tower != stored.defining_keys.end() && stored_tower->second != tower.mapped()) {
    keys["model"] += ", with another tower";
  }
  if (may_change(run, "packing_length")) keys.erase("packing_length");
  const std::string& length = stored.defining_keys.at(kLength);
  const bool grows = length_of(keys[kLength]) > length_of(length);
  if (grows) keys.erase(kLength);
  rundir::check_same_run(stored, keys, present.data_fingerprint, run.resume_allow_changes);
  if (by_name(stored.tensors) != by_name(present.tensors)) {
    refuse("model: the tensors that train are not those of the checkpoint; choose another output_dir");
  }
  if (grows) {
    log::info("extending the run from ", length, " to ", present.defining_keys.at(kLength),
              " steps; the learning rate follows the longer schedule from here");
  }
}

}  // namespace longhaul::train
