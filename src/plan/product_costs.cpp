#include "plan/product_costs.hpp"

#include <algorithm>
#include <cmath>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul {
namespace {

// Assumed: what a GPU sustains in FP8, over its bfloat16 rate. The peaks differ by 2.
constexpr double kFp8Speedup = 1.7;

// What the host takes to launch a call. An expert's FP8 product is two casts and a call of its own.
constexpr double kLaunchSeconds = 10e-6, kFp8ExpertSeconds = 3 * kLaunchSeconds;

// The CPU's stand-in holds two float32 copies of a value beside its FP8 one, and goes over them as many times again.
constexpr double kStandInBytes = 9, kStandInTouches = 2 * kStandInBytes;

bool is_of(const MlpSpec& mlp, const std::string& module) {
  return mlp.output.module == module || std::ranges::count(mlp.inputs, module, &LinearSpec::module) > 0;
}

}  // namespace

ProductCosts::ProductCosts(const Workload& work, const BlockSpec& block, const UnitSpec& unit, int tensor_ranks,
                           int expert_ranks) {
  const auto* mlp = block.find<MlpSpec>();
  const auto* experts = block.find<ExpertsSpec>();
  if (experts != nullptr) experts_ = static_cast<double>(divide_up(experts->count / expert_ranks, tensor_ranks));
  groups_experts_ = work.bfloat16() && work.run.fp8_format == "none";
  const double spare = expert_ranks * tensor_ranks > 1 ? ExpertsSpec::kMostKept : 1;  // as for the experts' kept rows
  for (const ParamSpec& param : unit.params) {
    if (param.owners == Owners::experts) {
      if (param.role() != TensorRole::expert) groups_experts_ = false;  // a bias or an adapter
      if (param.trains) trains_experts_ = true;
    }
    const std::string& name = param.parts.front().tensor.name;
    const auto rows = static_cast<double>(param.padded_rows()), columns = static_cast<double>(param.padded_columns);
    if (name.ends_with(kLoraDown)) {
      inner_width_ += param.owners == Owners::dense ? rows : rows * param.active_share * expert_ranks * spare;
    }
    if (work.run.fp8_format == "none") continue;
    if (param.role() == TensorRole::expert) {
      fp8_.push_back({.outputs = rows / experts_,
                      .inputs = columns,
                      .matrices = experts_,
                      .rows_each = param.active_share * expert_ranks,
                      .most_tiles = ExpertsSpec::kTileRowsPerToken});
    } else if (param.role() == TensorRole::linear) {
      const bool is_tiled = (mlp != nullptr && is_of(*mlp, module_of(name))) ||
                            (experts != nullptr && experts->shared && is_of(*experts->shared, module_of(name)));
      fp8_.push_back({.outputs = rows, .inputs = columns, .most_tiles = is_tiled ? 1.0 : 0.0});
    }
  }
}

// An expert has two products in each pass, and two for its weights' gradients, which are never grouped.
double ProductCosts::expert_launch_seconds(double passes, const Rates& rates) const {
  const double calls = groups_experts_ ? std::ceil(experts_ / rates.experts_per_call) : experts_;
  return 2 * kLaunchSeconds * (passes * calls + (trains_experts_ ? experts_ : 0));
}

double ProductCosts::fp8_bytes(const Extent& extent) const {
  double most = 0;
  for (const auto& [outputs, inputs, matrices, rows_each, most_tiles] : fp8_) {
    const double all = extent.tokens * rows_each,
                 rows = most_tiles > 0 ? std::min(all, most_tiles * extent.tile_tokens) : all;
    most = std::max(most, extent.on_gpu ? outputs * inputs + rows * std::max(outputs, inputs)
                                        : kStandInBytes * (outputs * inputs + rows * (outputs + inputs)));
  }
  return most;
}

// A cast reads its values and writes a byte for each. The one that transposes a weight reads it twice.
ProductCosts::Seconds ProductCosts::fp8_seconds(const Extent& extent, const Rates& rates) const {
  const double plain_rate = extent.element == 2 ? rates.bfloat16 : rates.float32;
  const double fp8_rate = extent.on_gpu ? kFp8Speedup * rates.bfloat16 : rates.float32;
  const double cast = (extent.element + (extent.on_gpu ? 1 : kStandInTouches)) / rates.memory;
  Seconds seconds;
  for (const auto& [outputs, inputs, matrices, rows_each, most_tiles] : fp8_) {
    const double rows = extent.tokens * rows_each, weights = outputs * inputs;
    const double calls = most_tiles > 0 ? std::ceil(rows / (most_tiles * extent.tile_tokens)) : 1;
    const double launching = extent.on_gpu && matrices > 1 ? kFp8ExpertSeconds : 0;
    const double both = 2 * rows * weights * (1 / fp8_rate - 1 / plain_rate) + calls * (weights * cast + launching);
    seconds.forward += matrices * (both + rows * inputs * cast);
    seconds.backward += matrices * (both + rows * outputs * cast + calls * weights * extent.element / rates.memory);
  }
  return seconds;
}

}  // namespace longhaul
