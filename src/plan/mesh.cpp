#include "longhaul/plan/mesh.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"

namespace longhaul {
namespace {

int stride_of(const Mesh& mesh, Axis axis) {
  return std::accumulate(mesh.sizes.begin() + static_cast<int>(axis) + 1, mesh.sizes.end(), 1, std::multiplies<>());
}

void check_model_split(const ModelConfig& model, int64_t tensor, int64_t pipeline) {
  if (model.heads % tensor != 0 || (model.kv_heads % tensor != 0 && tensor % model.kv_heads != 0)) {
    refuse("tensor_model_parallel_size is ", tensor, ", but it must divide the model's ", model.heads,
           " attention heads, and divide or be a multiple of its ", model.kv_heads, " key/value heads");
  }
  if (tensor > std::min(model.vocab_size, model.intermediate_size)) {
    refuse("tensor_model_parallel_size is ", tensor, ", more than the model's vocabulary or intermediate size");
  }
  if (pipeline > model.layers) {
    refuse("pipeline_model_parallel_size is ", pipeline, ", but the model has only ", counted(model.layers, "layer"));
  }
}

}  // namespace

int Mesh::index(int rank, Axis axis) const { return rank / stride_of(*this, axis) % size(axis); }

int Mesh::leader(int rank, std::initializer_list<Axis> axes) const {
  int lowest = rank;
  for (const Axis axis : axes) lowest -= index(rank, axis) * stride_of(*this, axis);
  return lowest;
}

std::string Mesh::describe() const {
  constexpr std::array names{"pipeline", "data", "ring", "Ulysses", "tensor"};
  std::vector<std::string> parts;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] > 1) parts.push_back(str(names[axis], ' ', sizes[axis]));
  }
  return parts.empty() ? "data 1" : join(parts, " x ");
}

Mesh plan_mesh(const RunConfig& run, const ModelConfig& model, int ranks) {
  const int64_t tensor = run.tensor_model_parallel_size, pipeline = run.pipeline_model_parallel_size;
  check_model_split(model, tensor, pipeline);

  const int64_t sequence = run.sequence_parallel_size.value_or(run.context_parallel_size.value_or(1));
  const int64_t kv_heads = kv_share_of(model.kv_heads, 0, static_cast<int>(tensor)).count;
  const int64_t ring = run.context_parallel_size.value_or(sequence / std::gcd(kv_heads, sequence));
  if (sequence % ring != 0)
    refuse("context_parallel_size (", ring, ") must divide sequence_parallel_size (", sequence, ")");
  if (kv_heads % (sequence / ring) != 0) {
    refuse("context_parallel_size ", ring, " leaves ", sequence / ring, " Ulysses ranks, which cannot share ",
           counted(kv_heads, "key/value head"), "; remove context_parallel_size to have it chosen");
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
  return {{static_cast<int>(pipeline), static_cast<int>(data), static_cast<int>(ring),
           static_cast<int>(sequence / ring), static_cast<int>(tensor)}};
}

Share share_of(int64_t total, int rank, int ranks) {
  const int64_t first = total * rank / ranks;
  return {first, total * (rank + 1) / ranks - first, divide_up(total, ranks)};
}

Share kv_share_of(int64_t kv_heads, int rank, int ranks) {
  return kv_heads >= ranks ? share_of(kv_heads, rank, ranks) : Share{kv_heads * rank / ranks, 1, 1};
}

}  // namespace longhaul
