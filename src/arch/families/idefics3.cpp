// SigLIP on square tiles, a pixel shuffle, and a Llama.
#include <utility>

#include "longhaul/base/text.hpp"

#include "arch/families/vision_config.hpp"

namespace longhaul::families {
namespace {

constexpr const char *kEncoder = "model.vision_model.", *kConnector = "model.connector.";

TowerBlockSpec siglip_block(const TowerSpec& tower, int64_t index, int64_t mlp_width) {
  const int64_t width = tower.width;
  const auto name = [&](const char* own) { return str(kEncoder, "encoder.layers.", index, '.', own); };
  const auto norm = [&](const char* own) {
    LayerNormSpec spec = *tower.last_norm;
    spec.module = name(own);
    return spec;
  };
  const auto square = [&](const char* own) {
    return LinearSpec{.module = name(own), .outputs = width, .inputs = width, .bias = true};
  };
  return {.attention_norm = norm("layer_norm1"),
          .inputs = {square("self_attn.q_proj"), square("self_attn.k_proj"), square("self_attn.v_proj")},
          .output = square("self_attn.out_proj"),
          .mlp_norm = norm("layer_norm2"),
          .up = {.module = name("mlp.fc1"), .outputs = mlp_width, .inputs = width, .bias = true},
          .down = {.module = name("mlp.fc2"), .outputs = width, .inputs = mlp_width, .bias = true}};
}

void describe_tower(const Fields& outer, const Fields& /*text*/, ModelSpec& model) {
  const VisionConfig config(outer, R"({"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12,
      "num_attention_heads": 16, "image_size": 224, "patch_size": 32, "layer_norm_eps": 1e-6})");
  const Fields& vision = config.fields();
  TowerSpec tower = config.begin_tower("num_attention_heads", "num_channels");
  PictureFormat& format = tower.pictures;
  format.cut = PictureFormat::Cut::squares;
  format.tile_side = static_cast<int32_t>(config.count("image_size"));
  const int64_t side = format.tile_side / format.patch, merge = outer.whole("scale_factor", 1, 2);
  if (side == 0) vision.reject("patch_size", str("image_size is ", format.tile_side));
  if (side % merge != 0) outer.reject("scale_factor", str("it must divide the ", side, " patches of a tile's side"));
  format.merge = static_cast<int32_t>(merge);
  format.token = picture_token(outer, "image_token_id", 128257, model);
  tower.patch_module = str(kEncoder, "embeddings.patch_embedding");
  tower.positions = {
      .module = str(kEncoder, "embeddings.position_embedding"), .rows = side * side, .columns = tower.width};
  tower.placing = TowerSpec::Placing::buckets;
  tower.last_norm = {
      .module = str(kEncoder, "post_layernorm"), .size = tower.width, .epsilon = vision.positive("layer_norm_eps")};
  for (int64_t index = 0; index < config.count("num_hidden_layers"); ++index) {
    tower.blocks.push_back(siglip_block(tower, index, vision.whole("intermediate_size", 1)));
  }
  tower.aligners.push_back({.output = {.module = str(kConnector, "modality_projection.proj"),
                                       .outputs = model.hidden_size,
                                       .inputs = tower.width * tower.token_patches()}});
  tower.encoder.prefixes = {kEncoder};
  tower.aligner.prefixes = {kConnector};
  model.tower = std::move(tower);
}

}  // namespace

Family idefics3() {
  return {.type = "idefics3",
          .architecture = "Idefics3ForConditionalGeneration",
          .towers = Family::Towers{.text_types = {"llama"},
                                   .modules = {"vision_model", "connector"},
                                   .text_root = "model.text_model.",
                                   .describe = describe_tower}};
}

}  // namespace longhaul::families
