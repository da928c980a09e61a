#include "longhaul/plan/tower_costs.hpp"

#include <algorithm>
#include <cmath>

#include "longhaul/arch/tower_params.hpp"
#include "longhaul/config/objective.hpp"

namespace longhaul {
namespace {

// Recomputing a block leaves out its last product, which is a third of them.
constexpr double kRecomputedShareOfTower = 2.0 / 3;

// The most in a micro-batch of so many tokens. Short rows are joined, so the densest one counts too.
double most_patches(const Workload& work, double tokens) {
  const double all_tokens = tokens * static_cast<double>(work.model.tower->token_patches());
  if (work.rows.count == 0) return all_tokens;
  double density = 0;
  for (const RowSize& row : work.rows.sample) {
    density = std::max(density, static_cast<double>(row.patches) / static_cast<double>(row.tokens));
  }
  const auto in_a_row = static_cast<double>(work.rows.most_patches);
  const double joined = std::min(density * tokens, in_a_row * static_cast<double>(work.global_batch));
  return std::min(all_tokens, std::max({joined, in_a_row, static_cast<double>(work.most_validation_patches)}));
}

double largest_tile(const Workload& work, double patches) {
  const PictureFormat& format = work.model.tower->pictures;
  const int32_t side = format.tile_side / format.patch;
  if (format.cut == PictureFormat::Cut::squares) return static_cast<double>(side) * side;
  if (work.rows.count == 0) return patches;
  const double in_training = std::sqrt(static_cast<double>(work.rows.most_squared_patches));
  return std::min(patches, std::max(in_training, static_cast<double>(work.most_validation_patches)));
}

double resident_values(const TowerSpec& tower) {
  const TowerParams params(tower);
  int64_t values = 0;
  for (size_t unit = 0; unit < params.units.size(); ++unit) {
    for (const ParamSpec& param : params.units[unit].params) values += params.is_held(unit) ? 0 : param.size();
  }
  return static_cast<double>(values);
}

}  // namespace

bool may_have_pictures(const Workload& work) {
  if (!work.model.tower) return false;
  if (work.rows.most_patches + work.most_validation_patches > 0) return true;
  return work.rows.count == 0 && (work.run.streaming || work.model.tower->trains());
}

TowerMemory::TowerMemory(const Workload& work, const Extent& extent) {
  if (!may_have_pictures(work)) return;
  const TowerSpec& tower = *work.model.tower;
  const double sequence = extent.ulysses_ranks * extent.ring_ranks, peers = sequence * extent.tensor_ranks;
  const double patches = most_patches(work, extent.tokens * sequence), tile = largest_tile(work, patches);
  const double own = std::min(patches, patches / peers + tile);  // a tile is never split
  const double at_once = std::max(tile, std::min(own, extent.tile_tokens));
  const auto aligners = static_cast<double>(tower.aligners.size());

  // The bytes of a patch: in the stream, in the MLP, as the aligners' output, and as pixels, angles and positions.
  const double stream = static_cast<double>(tower.width) * extent.element;
  const double raised = static_cast<double>(tower.blocks.front().up.outputs) * extent.element;
  const double aligned =
      aligners * static_cast<double>(extent.hidden_size) * extent.element / static_cast<double>(tower.token_patches());
  const auto given = static_cast<double>(3 * tower.pictures.patch * tower.pictures.patch + 4 * tower.head_size() + 48);

  made = std::min(aligners * extent.hidden(), patches * aligned);
  resident = resident_values(tower) * extent.element;
  // The output exists as it was made, in the order of sending, and as it arrives. A block holds its input, the stream
  // and its norm, queries, keys and values, and the MLP's values before and after the GELU.
  workspace = 2 * own * aligned + at_once * (6 * stream + 2 * raised + given);
  if (tower.encoder.is_held || tower.aligner.is_held) workspace += own * (aligners * stream + given);
  if (work.evaluates_only || !tower.trains()) return;

  kept_besides = own * stream * 2 * aligners;  // an aligner's input, and that of its GELU or of the last norm
  if (!tower.encoder.trains) return;
  blocks = std::ssize(tower.blocks);
  const double attended = stream + static_cast<double>(tower.heads * sizeof(float));
  kept_by_block = {.input = own * stream,
                   .attention = own * (stream + attended),
                   .everything = own * (5 * stream + attended + raised)};
  workspace += at_once * 7 * stream;  // the gradients of queries, keys and values, apart and together, and the output's
}

TowerWork::TowerWork(const Workload& work, const RowSize& usual) {
  if (!work.model.tower || usual.patches == 0) return;
  const auto patches = static_cast<double>(usual.patches), squares = static_cast<double>(usual.squared_patches);
  TowerSpec forward = *work.model.tower;
  forward.encoder.trains = forward.aligner.trains = false;
  const auto blocks = static_cast<double>(forward.blocks.size());
  tiles_ = patches * patches / squares;
  all_ = (work.evaluates_only ? forward : *work.model.tower).flops(patches, squares);
  if (rates_answers(work.run)) all_ += forward.flops(patches, squares);  // for the mismatched sequences
  block_products_ = forward.flops(patches, 0) / blocks;
  block_attention_ = forward.flops(0, squares) / blocks;
}

TowerFlops TowerWork::of(double rows, int peers, const std::vector<Keep>& keep) const {
  if (tiles_ == 0) return {};
  const double tiles = std::max(1.0, std::round(rows * tiles_)), own_rows = rows * std::ceil(tiles / peers) / tiles;
  TowerFlops flops{.computed = own_rows * all_};
  for (const Keep level : keep) {
    if (level != Keep::everything) flops.recomputed += own_rows * kRecomputedShareOfTower * block_products_;
    if (level == Keep::input) flops.recomputed += own_rows * block_attention_;
  }
  return flops;
}

}  // namespace longhaul
