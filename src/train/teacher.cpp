#include "train/teacher.hpp"

#include <algorithm>
#include <array>

#include "longhaul/arch/weight_formats.hpp"
#include "longhaul/checkpoint/adapter.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/definition.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/weights/initial.hpp"

#include "base/paths.hpp"
#include "train/second_model.hpp"

namespace longhaul::train {
namespace {

namespace fs = std::filesystem;

constexpr const char *kTeacherKey = "teacher_model", *kDigestKey = "teacher_digest";

// The rows that teacher_of adds to the tables of `model` are zeros.
weights::Source with_longer_tables(const weights::Source& stored, const ModelSpec& model) {
  const std::array tables{model.embedding.table.weight(), model.head.table.weight()};
  weights::Source longer = stored;
  longer.read = [read = stored.read, tables](const Part& part, checkpoint::Slot slot, const Box& box, float* out) {
    const auto* const table = std::ranges::find(tables, part.tensor.name, &TensorInfo::name);
    if (table == tables.end()) return read(part, slot, box, out);
    Part stored_part = part;
    stored_part.tensor = *table;
    Box inside = box;
    inside.rows = std::clamp<int64_t>(table->whole().rows - box.row, 0, box.rows);
    if (inside.rows > 0) read(stored_part, slot, inside, out);
    std::fill(out + inside.size(), out + box.size(), 0.0F);
  };
  return longer;
}

}  // namespace

std::optional<Teacher> Teacher::find(const RunConfig& run, const rundir::BegunModel& begun) {
  if (!distils(run)) return std::nullopt;
  const fs::path named = run.teacher_model;
  return blaming(kTeacherKey, [&] {
    if (fs::exists(examine_path(named / checkpoint::kAdapterConfigName)) && !fs::exists(named / "config.json")) {
      refuse(run.teacher_model,
             " is a LoRA adapter; give the model that `longhaul export --merge_lora true` makes of it");
    }
    Teacher teacher;
    teacher.directory_ = io::find_model(run.teacher_model, begun.teacher_revision);
    teacher.revision_ = io::revision_of(run.teacher_model, teacher.directory_);
    teacher.model_ = load_model_spec(teacher.directory_, quantized_like(run, default_config()));
    return teacher;
  });
}

void Teacher::match(const ModelSpec& student, const fs::path& student_directory) {
  const ModelInRole first{.role = "student", .model = student, .directory = student_directory};
  blaming(kTeacherKey,
          [&] { check_same_tokens({.role = "teacher", .model = model_, .directory = directory_}, first); });
  drop_tower_unless_alike(model_, directory_, first);
}

void Teacher::open_weights() {
  const weights::InitialWeights stored =
      blaming(kTeacherKey, [&] { return weights::open_base_weights(directory_, model_, default_config()); });
  stored.apply_to(model_);
  fingerprint_ = stored.fingerprint + (stored.tower_fingerprint.empty() ? "" : ", tower " + stored.tower_fingerprint);
  source_ = with_longer_tables(stored.source, model_);
}

void Teacher::describe(checkpoint::Manifest& manifest) const {
  manifest.defining_keys[kTeacherKey] = fingerprint_;
  if (!revision_.empty()) manifest.defining_keys[rundir::kTeacherRevisionKey] = revision_;
}

void Teacher::load(Trainer& trainer, const RunConfig& run, const checkpoint::Checkpoint* resumed,
                   checkpoint::Manifest& manifest, const cluster::Communicator& ranks) const {
  const std::string digest = manifest.defining_keys[kDigestKey] = trainer.load_frozen_model(source_);
  if (resumed == nullptr || may_change(run, kTeacherKey)) return;
  cluster::agree(ranks, "comparing the teacher's weights", [&] {
    const std::map<std::string, std::string>& stored = resumed->manifest().defining_keys;
    const auto begun = stored.find(kDigestKey);
    if (begun == stored.end() || begun->second == digest) return;
    refuse(kTeacherKey, ": the weights in ", directory_.string(), " are not those that the run began with (digest ",
           begun->second, ", now ", digest,
           "). Restore them, use another output_dir, or if it is meant, set resume_allow_changes: [", kTeacherKey, "]");
  });
}

int64_t longest_sample(const RunConfig& run, const ModelSpec& model, const std::optional<Teacher>& teacher) {
  const int64_t own = max_length_of(run, model);
  return teacher && !run.max_length ? std::min(own, teacher->max_positions()) : own;
}

}  // namespace longhaul::train
