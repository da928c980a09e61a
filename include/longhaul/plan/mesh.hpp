#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/plan/frozen_spec.hpp"

namespace longhaul {

// Outermost first: neighbouring ranks differ along the tensor axis, whose traffic is the heaviest.
enum class Axis { pipeline, data, ring, ulysses, tensor };

// Rank arithmetic.
struct Mesh {
  std::array<int, 5> sizes{1, 1, 1, 1, 1};
  // Not an axis of its own: of the data and sequence ranks, so many neighbours divide the experts among them.
  int experts = 1;

  int size(Axis axis) const { return sizes[static_cast<size_t>(axis)]; }
  int sequence_size() const { return size(Axis::ring) * size(Axis::ulysses); }
  int shard_size() const { return size(Axis::data) * sequence_size(); }  // the ranks that hold the same weights
  int expert_replicas() const { return shard_size() / experts; }         // those that hold the same experts
  int ranks() const { return size(Axis::pipeline) * shard_size() * size(Axis::tensor); }

  int index(int rank, Axis axis) const;

  // The lowest rank that differs from `rank` only along `axes`: a name for their group.
  int leader(int rank, std::initializer_list<Axis> axes) const;

  int expert_index(int rank) const { return rank / size(Axis::tensor) % experts; }
  int expert_leader(int rank) const;   // of the ranks that trade tokens with it
  int replica_leader(int rank) const;  // of the ranks that hold the same experts

  std::string describe() const;  // "data 2 x Ulysses 4", "data 8 with 4 expert ranks"
};

// What a mesh must fit to suit both.
SplitLimits split_limits_of(const ModelSpec& model, const std::optional<FrozenSpec>& frozen);

// Whether any size is given. The others are then not chosen: they are 1, or derived for the ring.
bool gives_sizes(const RunConfig& run);

// The mesh of the given sizes. Refuses one that the ranks or the models do not allow.
Mesh plan_mesh(const RunConfig& run, const ModelSpec& model, int ranks, const std::optional<FrozenSpec>& frozen = {});

// Every mesh of `ranks` that the models allow and whose tensor x Ulysses divides `neighbours`. Data alone comes first.
std::vector<Mesh> allowed_meshes(const ModelSpec& model, int ranks, int neighbours,
                                 const std::optional<FrozenSpec>& frozen = {});

}  // namespace longhaul
