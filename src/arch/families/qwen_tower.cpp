// The tower of Qwen3-VL and Qwen3.5, and the three axes of their RoPE.
#include <algorithm>
#include <array>
#include <utility>

#include "longhaul/base/text.hpp"

#include "arch/families/vision_config.hpp"

namespace longhaul::families {
namespace {

constexpr const char* kRoot = "model.visual.";
constexpr double kEpsilon = 1e-6;

// What transformers assumes where config.json is silent.
struct Generation {
  int64_t image_token = 0, start_token = 0, end_token = 0;
  std::array<int64_t, 3> rope_sections{};
  bool has_deep_stack = false;
};

TowerBlockSpec qwen_tower_block(const TowerSpec& tower, int64_t index, int64_t mlp_width) {
  const auto name = [&](const char* own) { return str(kRoot, "blocks.", index, '.', own); };
  const auto norm = [&](const char* own) {
    return LayerNormSpec{.module = name(own), .size = tower.width, .epsilon = kEpsilon};
  };
  const auto linear = [&](const char* own, int64_t outputs, int64_t inputs) {
    return LinearSpec{.module = name(own), .outputs = outputs, .inputs = inputs, .bias = true};
  };
  return {.attention_norm = norm("norm1"),
          .inputs = {linear("attn.qkv", 3 * tower.width, tower.width)},
          .output = linear("attn.proj", tower.width, tower.width),
          .mlp_norm = norm("norm2"),
          .up = linear("mlp.linear_fc1", mlp_width, tower.width),
          .down = linear("mlp.linear_fc2", tower.width, mlp_width)};
}

// Those of DeepStack, which have a `block`, norm the patches after joining them.
AlignerSpec merger(const TowerSpec& tower, const std::string& module, int64_t outputs, std::optional<int64_t> block) {
  const int64_t joined = tower.width * tower.token_patches();
  return {.block = block,
          .norm = LayerNormSpec{.module = module + ".norm", .size = block ? joined : tower.width, .epsilon = kEpsilon},
          .inner = LinearSpec{.module = module + ".linear_fc1", .outputs = joined, .inputs = joined, .bias = true},
          .output = {.module = module + ".linear_fc2", .outputs = outputs, .inputs = joined, .bias = true}};
}

// The results reach the layers in the order of their blocks. Those for which there is no layer are never used.
void add_deep_stack(const Fields& vision, const ModelSpec& model, TowerSpec& tower) {
  constexpr const char* kField = "deepstack_visual_indexes";
  if (vision.raw(kField).empty()) return;
  const std::vector<int64_t> blocks = vision.wholes(kField, 0);
  for (int64_t block = 0; block < std::ssize(tower.blocks) && tower.deep_layers() < model.layers(); ++block) {
    const auto found = std::ranges::find(blocks, block);
    if (found == blocks.end()) continue;
    const std::string module = str(kRoot, "deepstack_merger_list.", found - blocks.begin());
    tower.aligners.push_back(merger(tower, module, model.hidden_size, block));
  }
}

double rope_theta(const Fields& vision) {
  const Json section = rope_section(vision);
  const Fields rope(section, vision.where() + ", rope_parameters");
  if (const std::string type = rope.word("rope_type", "axial"); type != "axial" && type != "default") {
    rope.reject("rope_type", "only axial is supported");
  }
  return rope.positive("rope_theta", 10000);
}

// The frequencies take the axes by turns, until those of the row and of the column have had their sections.
std::vector<int64_t> rope_axes(const Fields& text, const Generation& generation, size_t frequencies) {
  constexpr const char* kField = "mrope_section";
  const Json section = rope_section(text);
  const Fields rope(section, text.where());
  const std::vector<int64_t> sections =
      rope.has(kField) ? rope.wholes(kField, 0)
                       : std::vector(generation.rope_sections.begin(), generation.rope_sections.end());
  if (sections.size() != 3) rope.reject(kField, "it must be a list of three counts");
  std::vector<int64_t> axes(frequencies);
  for (int64_t index = 0; index < std::ssize(axes); ++index) {
    axes[index] = index / 3 < sections[index % 3] ? index % 3 : 0;
  }
  return axes;
}

void describe_qwen_tower(const Fields& outer, const Fields& text, const Generation& generation, ModelSpec& model) {
  const VisionConfig config(outer, R"({"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16,
      "patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2, "out_hidden_size": 3584,
      "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]})");
  const Fields& vision = config.fields();
  TowerSpec tower = config.begin_tower("num_heads", "in_channels");
  if (tower.head_size() % 4 != 0) vision.reject("num_heads", "a head's size must be a multiple of 4");
  if (vision.whole("out_hidden_size", 1) != model.hidden_size) {
    vision.reject("out_hidden_size", str("the language model's hidden_size is ", model.hidden_size));
  }
  tower.pictures.merge = static_cast<int32_t>(config.count("spatial_merge_size"));
  tower.pictures.token = picture_token(outer, "image_token_id", generation.image_token, model);
  tower.pictures.open_token = picture_token(outer, "vision_start_token_id", generation.start_token, model);
  tower.pictures.end_token = picture_token(outer, "vision_end_token_id", generation.end_token, model);
  tower.patch_module = str(kRoot, "patch_embed.proj");
  tower.frames = config.count("temporal_patch_size");
  tower.positions = {
      .module = str(kRoot, "pos_embed"), .rows = vision.whole("num_position_embeddings", 1), .columns = tower.width};
  tower.rope_theta = rope_theta(vision);
  for (int64_t index = 0; index < config.count("depth"); ++index) {
    tower.blocks.push_back(qwen_tower_block(tower, index, vision.whole("intermediate_size", 1)));
  }
  tower.aligners.push_back(merger(tower, str(kRoot, "merger"), model.hidden_size, std::nullopt));
  if (generation.has_deep_stack) add_deep_stack(vision, model, tower);
  tower.encoder.prefixes = {str(kRoot, "patch_embed."), str(kRoot, "pos_embed."), str(kRoot, "blocks.")};
  tower.aligner.prefixes = {str(kRoot, "merger."), str(kRoot, "deepstack_merger_list.")};
  for (RopeSpec& rope : model.ropes) rope.axes = rope_axes(text, generation, rope.frequencies.size());
  model.tower = std::move(tower);
}

}  // namespace

void describe_qwen3_vl_tower(const Fields& outer, const Fields& text, ModelSpec& model) {
  constexpr Generation kQwen3{.image_token = 151655,
                              .start_token = 151652,
                              .end_token = 151653,
                              .rope_sections = {24, 20, 20},
                              .has_deep_stack = true};
  describe_qwen_tower(outer, text, kQwen3, model);
}

void describe_qwen3_5_tower(const Fields& outer, const Fields& text, ModelSpec& model) {
  constexpr Generation kQwen35{
      .image_token = 248056, .start_token = 248053, .end_token = 248054, .rope_sections = {11, 11, 10}};
  describe_qwen_tower(outer, text, kQwen35, model);
}

}  // namespace longhaul::families
