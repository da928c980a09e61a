#include "arch/tower_tuning.hpp"

#include <algorithm>
#include <set>

#include "longhaul/base/error.hpp"

#include "arch/target_regex.hpp"

namespace longhaul {
namespace {

void check_rate(const char* key, const std::optional<double>& rate, const char* freezing_key, bool is_frozen,
                const RunConfig& run) {
  if (!rate) return;
  if (is_frozen) refuse(key, " has no effect with ", freezing_key, ": true; set that to false, or remove ", key);
  if (run.learning_rate == 0) {
    refuse(key, " follows the schedule of learning_rate, which is 0; to leave the language model as it is, set ",
           "freeze_llm: true");
  }
}

void check_side(const TowerSpec::Side& side, const char* key, const Tuning& tuning, const std::vector<Part>& parts) {
  if (!side.trains) return;
  std::set<std::string> linears;
  for (const Part& part : parts) {
    if (!side.has(part.tensor.name)) continue;
    if (tuning.trains(part)) return;
    if (part.role == TensorRole::linear) linears.insert(last_word(module_of(part.tensor.name)));
  }
  if (tuning.rank == 0) refuse(key, " is false, but freeze_parameters freezes all of that part; set it to true");
  refuse(key, " is false, but target_modules and modules_to_save name nothing in that part; add some of ",
         join(linears), ", or set it to true");
}

}  // namespace

void apply_tower_keys(const RunConfig& run, ModelSpec& model) {
  if (!model.tower) {
    if (run.freeze_llm) refuse("freeze_llm leaves nothing to train: ", model.lack_of_tower);
    if (model.stored.has_tower && !run.has_begun && (!run.freeze_vit || !run.freeze_aligner)) {
      refuse(run.freeze_vit ? "freeze_aligner" : "freeze_vit", " cannot be false: ", model.lack_of_tower);
    }
    return;
  }
  if (run.freeze_llm && run.freeze_vit && run.freeze_aligner) {
    refuse("freeze_llm leaves nothing to train; set freeze_aligner or freeze_vit to false");
  }
  check_rate("vit_lr", run.vit_lr, "freeze_vit", run.freeze_vit, run);
  check_rate("aligner_lr", run.aligner_lr, "freeze_aligner", run.freeze_aligner, run);
  TowerSpec& tower = *model.tower;
  tower.encoder.is_held = tower.encoder.trains = !run.freeze_vit;
  tower.aligner.is_held = tower.aligner.trains = !run.freeze_aligner;
}

std::vector<std::string> frozen_parts_of(const RunConfig& run, const ModelSpec& model) {
  std::vector<std::string> prefixes;
  if (!model.tower) return prefixes;
  if (run.freeze_llm) prefixes = {module_of(model.embedding.table.module) + '.', model.head.table.module + '.'};
  for (const TowerSpec::Side* side : {&model.tower->encoder, &model.tower->aligner}) {
    if (!side->trains) prefixes.insert(prefixes.end(), side->prefixes.begin(), side->prefixes.end());
  }
  return prefixes;
}

void check_tower_trains(const Tuning& tuning, const ModelSpec& model, const std::vector<Part>& parts) {
  if (!model.tower) return;
  check_side(model.tower->encoder, "freeze_vit", tuning, parts);
  check_side(model.tower->aligner, "freeze_aligner", tuning, parts);
}

}  // namespace longhaul
