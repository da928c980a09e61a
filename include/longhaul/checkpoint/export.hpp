#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/checkpoint/adapter.hpp"
#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/checkpoint/untrained.hpp"
#include "longhaul/cluster/communicator.hpp"

namespace longhaul::checkpoint {

// Writes the model directory that transformers loads, a few megabytes at a time. It appears whole or not at all, in a
// parent that exists. Another model at `to` is moved aside. `dtype` replaces the base model's type.
//
// `untrained` has the tensors that the checkpoint lacks; the frozen ones are refused unless they have its digest. With
// it, adapters are merged in; without it, a LoRA checkpoint gives the adapter directory that PEFT loads.
void export_model(const Checkpoint& checkpoint, const std::filesystem::path& to, int64_t max_shard_size,
                  const std::optional<std::string>& dtype, const Untrained& untrained = {},
                  PeftForm form = PeftForm::until_0_18);

// The same, collectively, with the files dealt among the ranks. A stop request does not interrupt it.
// A failure is a cluster::Agreed.
void export_model(const Checkpoint& checkpoint, const std::filesystem::path& to, int64_t max_shard_size,
                  const cluster::Communicator& ranks, const Untrained& untrained = {});

// The files of a checkpoint's export other than its weights, into a new directory.
void export_without_weights(const Checkpoint& checkpoint, const std::filesystem::path& to);

// The type in which a tensor is exported.
std::string exported_dtype(const ModelSource& source, const std::string& tensor);

// Refuses frozen weights other than those that the run was trained on.
void check_frozen_digest(const FrozenBase& base, const std::string& digest);

}  // namespace longhaul::checkpoint
