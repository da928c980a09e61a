#include "longhaul/plan/elasticity.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"

#include "config/fields.hpp"

namespace longhaul {
namespace {

constexpr std::array<int64_t, 38> kHighlyComposite{
    1,     2,     4,     6,      12,     24,     36,     48,     60,     120,    180,    240,   360,
    720,   840,   1260,  1680,   2520,   5040,   7560,   10080,  15120,  20160,  25200,  27720, 45360,
    50400, 55440, 83160, 110880, 166320, 221760, 277200, 332640, 498960, 554400, 665280, 720720};

struct Choice {
  int64_t batch = 0;
  std::vector<int64_t> counts;
};

// The counts from `low` to `high` among which some micro-batch size divides the batch evenly.
std::vector<int64_t> even_counts(int64_t batch, const std::vector<int64_t>& micros, int64_t low, int64_t high) {
  std::set<int64_t> counts;
  for (int64_t divisor = 1; divisor * divisor <= batch; ++divisor) {
    if (batch % divisor != 0) continue;
    for (const int64_t count : {divisor, batch / divisor}) {
      const bool even = std::ranges::any_of(micros, [&](int64_t micro) { return batch / count % micro == 0; });
      if (even && count >= low && count <= high) counts.insert(count);
    }
  }
  return {counts.begin(), counts.end()};
}

// Of the highly composite multiples of each micro-batch size and of their least common multiple, the one with the most
// even counts.
Choice choose(const std::vector<int64_t>& micros, int64_t limit, int64_t low, int64_t high, bool prefer_larger) {
  std::vector<int64_t> bases = micros;
  int64_t common = 1;
  for (const int64_t micro : micros) common = common > limit ? common : std::lcm(common, micro);
  if (common <= limit) bases.push_back(common);
  Choice best;
  for (const int64_t base : bases) {
    const int64_t batch = base * *std::prev(std::ranges::upper_bound(kHighlyComposite, limit / base));
    const Choice choice{batch, even_counts(batch, micros, low, high)};
    const bool wins_tie = choice.counts.size() == best.counts.size() && (batch > best.batch) == prefer_larger;
    if (best.batch == 0 || choice.counts.size() > best.counts.size() || wins_tie) best = choice;
  }
  return best;
}

}  // namespace

std::optional<Elasticity> read_elasticity(const std::string& section) {
  if (section.empty()) return std::nullopt;
  const Json json = Json::parse(section);
  const Fields fields(json, "elasticity");
  fields.allow_only({"enabled", "max_train_batch_size", "micro_batch_sizes", "min_gpus", "max_gpus", "version",
                     "prefer_larger_batch", "model_parallel_size", "num_gpus_per_node", "min_time",
                     "ignore_non_elastic_batch_info"});
  if (!fields.has("enabled")) fields.reject("enabled", "it must be true or false");
  if (!fields.flag("enabled", false)) return std::nullopt;

  const double version = fields.positive("version", 0.2);
  if (version != 0.1 && version != 0.2) fields.reject("version", "only 0.1 and 0.2 exist");
  fields.whole("min_time", 0, 0);  // checked as DeepSpeed does; it plays no part there either
  const int64_t min_gpus = fields.whole("min_gpus", 1, 1), max_gpus = fields.whole("max_gpus", min_gpus, 10000);
  const int64_t replica = fields.whole("model_parallel_size", 1, 1);
  const int64_t node = version == 0.2 ? fields.whole("num_gpus_per_node", 1, 1) : 1;
  if (version == 0.1 && replica > 1) fields.reject("model_parallel_size", "that needs version 0.2");
  if (node % replica != 0) fields.reject("model_parallel_size", str("it must divide num_gpus_per_node, ", node));

  // Version 0.2 chooses in whole nodes.
  const int64_t per_node = node / replica, limit = fields.whole("max_train_batch_size", 1) / per_node;
  Elasticity result{0, fields.wholes("micro_batch_sizes", 1), {}, divide_up(min_gpus, replica), max_gpus / replica};
  if (result.most < result.fewest) fields.reject("max_gpus", "no multiple of model_parallel_size is within the bounds");
  if (std::ranges::max(result.micro_batches) > limit) {
    fields.reject("micro_batch_sizes", str("max_train_batch_size leaves room for at most ", limit));
  }
  const Choice choice = choose(result.micro_batches, limit, min_gpus / node, std::max<int64_t>(1, max_gpus / node),
                               fields.flag("prefer_larger_batch", true));
  result.global_batch = choice.batch * per_node;
  result.overrides_batch_keys = fields.flag("ignore_non_elastic_batch_info", false);
  for (const int64_t nodes : choice.counts) {
    const int64_t count = nodes * per_node;
    if (count >= result.fewest && count <= result.most) result.even_counts.push_back(count);
  }
  return result;
}

void Elasticity::check_bounds(int64_t data_ranks) const {
  if (data_ranks < fewest || data_ranks > most) {
    refuse("elasticity allows ", fewest, " to ", counted(most, "data rank"), ", not ", data_ranks,
           "; the valid counts are ", even_counts.empty() ? "those" : join(even_counts));
  }
}

int64_t Elasticity::micro_batch_for(int64_t data_ranks) const {
  const int64_t rows = divide_up(global_batch, data_ranks);
  int64_t best = std::ranges::min(micro_batches);
  for (const int64_t micro : micro_batches) {
    if (rows % micro == 0 && (micro > best || rows % best != 0)) best = micro;
  }
  return best;
}

}  // namespace longhaul
