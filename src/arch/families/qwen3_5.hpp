#pragma once

#include <functional>

#include "arch/families/family.hpp"

// What Qwen3.5 shares with its mixture of experts and with Qwen3-Next.
namespace longhaul::families {

enum class Hybrid { qwen3_5, qwen3_next };

// The RoPE, and layers of gated DeltaNet or gated attention, each followed by feed_forward(layer).
void add_hybrid_layers(Builder& build, Hybrid kind, const std::function<OpSpec(int64_t layer)>& feed_forward);

void describe_qwen3_5_files(Builder& build);

}  // namespace longhaul::families
