#pragma once

#include "longhaul/plan/choose.hpp"

namespace longhaul::test {

inline ModelSpec eight_billion() {
  return describe_model(
      R"({"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336,
      "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8})",
      "config.json");
}

inline Workload workload(int64_t length, const std::vector<std::string>& words = {},
                         const ModelSpec& model = eight_billion()) {
  Workload work{
      .run = load_config(split_command_line(words)), .model = model, .rows = full_rows(length), .on_gpu = true};
  work.run.max_length = length;
  work.global_batch = work.run.global_batch_size;
  return work;
}

inline Allocation gpus(int ranks, double memory = 80e9, int per_node = 8) {
  return {.node_of_rank = fill_nodes(ranks, per_node),
          .on_gpu = true,
          .device_memory = memory,
          .rates = usual_gpu_model().rates};
}

inline Candidate chosen(const Workload& work, const Allocation& allocation, const MemoryCeiling& ceiling = {}) {
  return choose_layout(work, allocation, ceiling).taken();
}

}  // namespace longhaul::test
