#include "longhaul/arch/weight_formats.hpp"

#include <map>
#include <string>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/base/error.hpp"

#include "base/json.hpp"

namespace longhaul {
namespace {

using Encoding = WeightFormat::Encoding;

constexpr int64_t kFourBitBlock = 64, kUsualFp8Block = 128;

// An expert's gate, up and down are each a matrix, in whatever form the files have them.
std::map<std::string, int64_t> rows_of_an_expert(const ModelSpec& model) {
  std::map<std::string, int64_t> rows;
  for (const BlockSpec& block : model.blocks) {
    const auto* experts = block.find<ExpertsSpec>();
    if (experts == nullptr) continue;
    rows[experts->gate_up().weight().name] = experts->width;
    rows[experts->down().weight().name] = experts->hidden_size;
  }
  return rows;
}

std::string stated_method(const ModelSpec& model) {
  const Json config = json_from(model.json);
  for (const char* place : {"/quantization_config/quant_method", "/text_config/quantization_config/quant_method"}) {
    if (config.contains(Json::json_pointer(place))) return config.at(Json::json_pointer(place));
  }
  return "";
}

}  // namespace

bool is_made_on_loading(const WeightFormat& format) {
  return format.encoding == Encoding::nf4 || format.encoding == Encoding::fp4;
}

std::vector<Part> quantizable_parts(const ModelSpec& model) {
  std::vector<Part> parts = model_parts(model);
  std::erase_if(parts, [&](const Part& part) {
    const std::string& name = part.tensor.name;
    if (model.tower && (model.tower->encoder.has(name) || model.tower->aligner.has(name))) return true;
    return part.role != TensorRole::expert && (part.role != TensorRole::linear || part.box.rows == 1);
  });
  return parts;
}

WeightFormats formats_of(const RunConfig& run, const ModelSpec& model) {
  const std::string stated = run.model_init == "random" ? "" : stated_method(model);
  WeightFormats formats;
  if (stated.empty() && run.quant_bits != 4) return formats;
  const Tuning tuning = tuning_of(run, model);
  const std::map<std::string, int64_t> expert_rows = rows_of_an_expert(model);
  for (const Part& part : quantizable_parts(model)) {
    const std::string& name = part.tensor.name;
    const bool is_expert = part.role == TensorRole::expert;
    if (tuning.rank > 0 && tuning.trains(part)) continue;
    if (stated == "mxfp4" && is_expert) {
      formats[name] = kMxfp4Format;
    } else if (run.quant_bits == 4) {
      formats[name] = {.encoding = run.bnb_4bit_quant_type == "fp4" ? Encoding::fp4 : Encoding::nf4,
                       .block = kFourBitBlock,
                       .matrix_rows = is_expert ? expert_rows.at(name) : part.box.rows,
                       .quantizes_scales = run.bnb_4bit_use_double_quant};
    } else if (stated == "fp8") {
      formats[name] = {.encoding = Encoding::fp8, .block = kUsualFp8Block};
    }
  }
  return formats;
}

void check_quantized_training(const RunConfig& run) {
  if (run.quant_bits == 4 && run.tuner_type != "lora") {
    refuse("quant_bits: weights of 4 bits cannot train; set tuner_type: lora, or leave the key out");
  }
  if (run.quant_bits || (run.bnb_4bit_quant_type == "nf4" && run.bnb_4bit_use_double_quant)) return;
  refuse(run.bnb_4bit_use_double_quant ? "bnb_4bit_quant_type" : "bnb_4bit_use_double_quant",
         " has no effect without quant_bits; set quant_bits: 4, or leave the key out");
}

RunConfig quantized_like(const RunConfig& run, RunConfig other) {
  other.quant_bits = run.quant_bits;
  other.bnb_4bit_quant_type = run.bnb_4bit_quant_type;
  other.bnb_4bit_use_double_quant = run.bnb_4bit_use_double_quant;
  return other;
}

}  // namespace longhaul
