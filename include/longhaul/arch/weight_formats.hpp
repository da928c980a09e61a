#pragma once

#include <vector>

#include "longhaul/arch/model_spec.hpp"

// Which of a model's tensors are held in which format while they are frozen.
namespace longhaul {

constexpr WeightFormat kMxfp4Format{.encoding = WeightFormat::Encoding::mxfp4, .block = 32, .quantizes_scales = true};

// Whether it is one of those that quant_bits makes, as the weights are read.
bool is_made_on_loading(const WeightFormat& format);

// The matrices that may be quantized: the language model's linear modules and experts, less routers and gates.
std::vector<Part> quantizable_parts(const ModelSpec& model);

// What quant_bits asks for, and for the rest what config.json says of the files, which have the last word.
WeightFormats formats_of(const RunConfig& run, const ModelSpec& model);

// Refuses quant_bits without LoRA, and its details without it.
void check_quantized_training(const RunConfig& run);

// `other` with the run's quant_bits and bnb_4bit_* keys, which apply to its teacher and its reference too.
RunConfig quantized_like(const RunConfig& run, RunConfig other);

}  // namespace longhaul
