#include "longhaul/plan/mesh.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "longhaul/base/error.hpp"

namespace longhaul {
namespace {

int stride_of(const Mesh& mesh, Axis axis) {
  return std::accumulate(mesh.sizes.begin() + static_cast<int>(axis) + 1, mesh.sizes.end(), 1, std::multiplies<>());
}

// `owner` is "model", or the frozen model's role.
void check_tensor_split(const SplitLimits& limits, int64_t tensor, const std::string& owner = "model") {
  for (const auto& [heads, kv_heads, head_size] : limits.attention) {
    if (heads % tensor == 0 && (kv_heads % tensor == 0 || tensor % kv_heads == 0)) continue;
    refuse("tensor_model_parallel_size is ", tensor, ", but it must divide the ", owner, "'s ", heads,
           " attention heads, and divide or be a multiple of its ", kv_heads, " key/value heads");
  }
  for (const auto& [heads, key_heads, head_size] : limits.recurrent) {
    if (heads % tensor == 0 && (key_heads % tensor == 0 || tensor % key_heads == 0)) continue;
    refuse("tensor_model_parallel_size is ", tensor, ", but it must divide the ", heads, " value heads of the ", owner,
           "'s linear attention, and divide or be a multiple of its ", key_heads, " key heads");
  }
  if (tensor > limits.narrowest) {
    refuse("tensor_model_parallel_size is ", tensor, ", more than the ", owner, "'s vocabulary or intermediate size");
  }
}

int64_t most_stages_of(const ModelSpec& model) { return std::ranges::count(model.stage_starts(), true); }

void check_pipeline(const ModelSpec& model, int64_t pipeline, const std::string& owner = "model") {
  if (pipeline > model.layers()) {
    refuse("pipeline_model_parallel_size is ", pipeline, ", but the ", owner, " has only ",
           counted(model.layers(), "layer"));
  }
  if (const int64_t most = most_stages_of(model); pipeline > most) {
    refuse("pipeline_model_parallel_size is ", pipeline, ", but layers that share keys and values must be on one ",
           "stage, which leaves this ", owner, " at most ", counted(most, "stage"));
  }
}

void check_experts(const SplitLimits& limits, int64_t experts, int shards, const std::string& owner) {
  if (experts == 1) return;
  if (limits.experts == 0)
    refuse("expert_model_parallel_size is ", experts, ", but the model has no experts; remove it");
  if (limits.experts % experts != 0) {
    refuse("expert_model_parallel_size is ", experts, ", but it must divide the ", owner, "'s ",
           counted(limits.experts, "expert"), " a layer");
  }
  if (shards % experts != 0) {
    refuse("expert_model_parallel_size ", experts, " does not divide ", counted(shards, "data and sequence rank"),
           "; change it, or launch more ranks");
  }
}

// The most Ulysses ranks that can share every layer's key/value heads on a tensor rank.
int64_t shared_kv_heads(const SplitLimits& limits, int64_t tensor) {
  int64_t count = 0;
  for (const SplitLimits::Heads& kind : limits.attention) {
    count = std::gcd(count, kv_share_of(kind.kv_heads, 0, static_cast<int>(tensor)).count);
  }
  return count;
}

std::vector<int> divisors(int number) {
  std::vector<int> found;
  for (int divisor = 1; divisor <= number / divisor; ++divisor) {
    if (number % divisor != 0) continue;
    found.push_back(divisor);
    if (divisor != number / divisor) found.push_back(number / divisor);
  }
  std::ranges::sort(found);
  return found;
}

bool allows_tensor_split(const SplitLimits& limits, int tensor) {
  try {
    check_tensor_split(limits, tensor);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

int Mesh::index(int rank, Axis axis) const { return rank / stride_of(*this, axis) % size(axis); }

int Mesh::leader(int rank, std::initializer_list<Axis> axes) const {
  int lowest = rank;
  for (const Axis axis : axes) lowest -= index(rank, axis) * stride_of(*this, axis);
  return lowest;
}

int Mesh::expert_leader(int rank) const { return rank - expert_index(rank) * size(Axis::tensor); }

int Mesh::replica_leader(int rank) const {
  return leader(rank, {Axis::data, Axis::ring, Axis::ulysses}) + expert_index(rank) * size(Axis::tensor);
}

std::string Mesh::describe() const {
  constexpr std::array names{"pipeline", "data", "ring", "Ulysses", "tensor"};
  std::vector<std::string> parts;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] > 1) parts.push_back(str(names[axis], ' ', sizes[axis]));
  }
  if (parts.empty()) return "data 1";
  return join(parts, " x ") + (experts > 1 ? str(" with ", experts, " expert ranks") : "");
}

SplitLimits split_limits_of(const ModelSpec& model, const std::optional<FrozenSpec>& frozen) {
  SplitLimits limits = model.split_limits();
  if (!frozen) return limits;
  const SplitLimits more = frozen->model.split_limits();
  limits.attention.insert(limits.attention.end(), more.attention.begin(), more.attention.end());
  limits.recurrent.insert(limits.recurrent.end(), more.recurrent.begin(), more.recurrent.end());
  limits.narrowest = std::min(limits.narrowest, more.narrowest);
  limits.experts = std::gcd(limits.experts, more.experts);
  return limits;
}

bool gives_sizes(const RunConfig& run) {
  return run.sequence_parallel_size || run.context_parallel_size || run.tensor_model_parallel_size ||
         run.pipeline_model_parallel_size || run.expert_model_parallel_size;
}

std::vector<Mesh> allowed_meshes(const ModelSpec& model, int ranks, int neighbours,
                                 const std::optional<FrozenSpec>& frozen) {
  const SplitLimits limits = split_limits_of(model, frozen);
  const int64_t most_stages = std::min(most_stages_of(model), most_stages_of(frozen ? frozen->model : model));
  std::vector<Mesh> meshes;
  for (const int tensor : divisors(neighbours)) {
    if (!allows_tensor_split(limits, tensor)) continue;
    const auto most_ulysses = static_cast<int>(std::gcd(shared_kv_heads(limits, tensor), neighbours / tensor));
    for (const int ulysses : divisors(most_ulysses)) {
      const int rest = ranks / tensor / ulysses;
      for (const int pipeline : divisors(rest)) {
        if (pipeline > most_stages) break;
        for (const int ring : divisors(rest / pipeline)) {
          const Mesh mesh{.sizes = {pipeline, rest / pipeline / ring, ring, ulysses, tensor}};
          const auto most_experts = static_cast<int>(std::gcd(std::max<int64_t>(1, limits.experts), mesh.shard_size()));
          for (const int experts : divisors(most_experts)) meshes.push_back({.sizes = mesh.sizes, .experts = experts});
        }
      }
    }
  }
  return meshes;
}

Mesh plan_mesh(const RunConfig& run, const ModelSpec& model, int ranks, const std::optional<FrozenSpec>& frozen) {
  const int64_t tensor = run.tensor_model_parallel_size.value_or(1);
  const int64_t pipeline = run.pipeline_model_parallel_size.value_or(1);
  check_tensor_split(model.split_limits(), tensor);
  check_pipeline(model, pipeline);
  if (frozen) {
    check_tensor_split(frozen->model.split_limits(), tensor, frozen->role);
    check_pipeline(frozen->model, pipeline, frozen->role);
  }
  const SplitLimits limits = split_limits_of(model, frozen);

  const int64_t sequence = run.sequence_parallel_size.value_or(run.context_parallel_size.value_or(1));
  const int64_t kv_heads = shared_kv_heads(limits, tensor);
  const int64_t ring = run.context_parallel_size.value_or(sequence / std::gcd(kv_heads, sequence));
  if (sequence % ring != 0)
    refuse("context_parallel_size (", ring, ") must divide sequence_parallel_size (", sequence, ")");
  if (kv_heads % (sequence / ring) != 0) {
    refuse("context_parallel_size ", ring, " leaves ", sequence / ring, " Ulysses ranks, which cannot share ",
           counted(kv_heads, "key/value head"),
           frozen ? str(" (the divisor that the model and its ", frozen->role, " have in common)") : "",
           "; remove context_parallel_size to have it chosen");
  }

  if (ranks % sequence != 0 || ranks / sequence % (tensor * pipeline) != 0) {
    std::vector<std::string> factors;
    const char* sequence_key = run.sequence_parallel_size ? "sequence_parallel_size " : "context_parallel_size ";
    if (sequence > 1) factors.push_back(str(sequence_key, sequence));
    if (tensor > 1) factors.push_back(str("tensor_model_parallel_size ", tensor));
    if (pipeline > 1) factors.push_back(str("pipeline_model_parallel_size ", pipeline));
    refuse(join(factors, " x "), " does not divide ", counted(ranks, "rank"),
           "; change it, or launch a multiple of it");
  }
  const int64_t data = ranks / sequence / tensor / pipeline;
  const int64_t experts = run.expert_model_parallel_size.value_or(1);
  const auto shards = static_cast<int>(data * sequence);
  const bool frozen_has_experts = frozen && frozen->model.split_limits().experts > 0;
  if (frozen_has_experts) check_experts(frozen->model.split_limits(), experts, shards, frozen->role);
  if (const SplitLimits own = model.split_limits(); own.experts > 0 || !frozen_has_experts)
    check_experts(own, experts, shards, "model");
  return {.sizes = {static_cast<int>(pipeline), static_cast<int>(data), static_cast<int>(ring),
                    static_cast<int>(sequence / ring), static_cast<int>(tensor)},
          .experts = static_cast<int>(experts)};
}

}  // namespace longhaul
