#include "longhaul/arch/model_spec.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>

#include "longhaul/base/text.hpp"

#include "arch/families/family.hpp"
#include "arch/rope_config.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace longhaul {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Later fields replace earlier ones.
ModelSpec load(const std::string& fields, const std::string& rope_scaling = "", bool has_begun = false) {
  const test::Scratch scratch;
  scratch.write("config.json", R"({"model_type": "llama", "vocab_size": 100, "hidden_size": 32, "intermediate_size": 48,
      "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256, )" +
                                   fields + "}");
  RunConfig run = default_config();
  run.rope_scaling = rope_scaling;
  run.has_begun = has_begun;
  return load_model_spec(scratch.path(), run);
}

TEST(ModelSpec, CountsSmolLm2sParameters) {
  EXPECT_EQ(load(R"("vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
      "num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": true)")
                .parameters(),
            134'515'008);
}

TEST(ModelSpec, BothRopeSpellingsMeanTheSame) {
  const ModelSpec older = load(R"("rope_theta": 5e5, "rope_scaling": {"type": "yarn", "factor": 4})");
  const ModelSpec newer = load(R"("rope_parameters": {"rope_type": "yarn", "rope_theta": 5e5, "factor": 4})");
  EXPECT_EQ(older.ropes[0].frequencies, newer.ropes[0].frequencies);
  EXPECT_EQ(older.signature(), newer.signature());
  EXPECT_FLOAT_EQ(newer.ropes[0].amplitude, 1.1386294F);
  EXPECT_NE(newer.signature(), load(R"("rope_theta": 5e5)").signature());
}

TEST(ModelSpec, TheKeyRopeScalingExtendsTheLimitAndKeepsTheta) {
  for (const char* fields :
       {R"("rope_theta": 1e4)", R"("rope_parameters": {"rope_theta": 1e4, "rope_type": "default"})"}) {
    const ModelSpec model = load(fields, R"({"rope_type": "linear", "factor": 4})");
    EXPECT_EQ(model.max_positions, 1024);
    EXPECT_FLOAT_EQ(model.ropes[0].frequencies[1], 0.025F);
    EXPECT_EQ(load(model.json.substr(1, model.json.size() - 2)).signature(), model.signature());
  }
}

constexpr const char* kLlama31 = R"("max_position_embeddings": 131072, "rope_theta": 5e5, "rope_scaling": {
    "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
    "original_max_position_embeddings": 8192})";

TEST(ModelSpec, TheLimitIsTheOneThatVllmDerives) {
  const Json linear = Json::parse(load(R"("rope_theta": 1e4)", R"({"type": "linear", "factor": 4})").json);
  EXPECT_EQ(linear["max_position_embeddings"], 256);
  EXPECT_EQ(load(R"("rope_scaling": {"type": "linear", "factor": 4})").max_positions, 1024);
  EXPECT_EQ(
      load(R"("rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 128})").max_positions,
      512);
  EXPECT_EQ(load(kLlama31).max_positions, 131072);
}

TEST(ModelSpec, ALargerFactorExtendsAModelsOwnScaling) {
  const ModelSpec own = load(kLlama31);
  for (const char* setting : {R"({"rope_type": "llama3", "factor": 64})", R"({"factor": 64})"}) {
    const ModelSpec extended = load(kLlama31, setting);
    EXPECT_EQ(extended.max_positions, 1 << 20);
    EXPECT_EQ(extended.ropes[0].frequencies.front(), own.ropes[0].frequencies.front());
    EXPECT_FLOAT_EQ(extended.ropes[0].frequencies.back(), own.ropes[0].frequencies.back() / 8);
  }
  const std::string from_the_start = R"({"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 8192})";
  EXPECT_EQ(load(kLlama31, from_the_start).max_positions, 262144);
  for (const std::string type : {"linear", "yarn"}) {
    const ModelSpec extended = load(R"("rope_scaling": {"factor": 2, "type": ")" + type + "\"}", R"({"factor": 8})");
    EXPECT_EQ(extended.max_positions, 2048);
    EXPECT_EQ(extended.signature(), load(R"("rope_scaling": {"factor": 8, "type": ")" + type + "\"}").signature());
  }
}

TEST(ModelSpec, ASettingThatUndoesAModelsOwnScalingIsRefusedUnlessTheRunHasBegun) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"rope_type": "yarn", "factor": 4})",
       "For 524,288 positions, set rope_scaling: {rope_type: llama3, factor: 32}"},
      {R"({"rope_type": "yarn", "factor": 8, "original_max_position_embeddings": 131072})", "llama3, factor: 64}"},
      {R"({"rope_type": "llama3", "factor": 2})", "llama3, factor: 16}"},
      {R"({"rope_type": "linear", "factor": 32})", "llama3, factor: 256}"},
      {R"({"rope_theta": 1e7})", "the model has its own"}};
  for (const auto& [setting, advice] : cases) {
    EXPECT_THAT(test::refusal([&] { load(kLlama31, setting); }), HasSubstr(advice));
  }
  EXPECT_EQ(load(kLlama31, cases[0].first, true).signature(),
            load(R"("rope_theta": 5e5, "rope_scaling": {"type": "yarn", "factor": 4,
                    "original_max_position_embeddings": 8192})")
                .signature());
}

TEST(ModelSpec, AnExportsTwoRopeSpellingsEachSufficeAlone) {
  for (const char* fields :
       {kLlama31, R"("rope_theta": 5e5)", R"("rope_theta": 3, "rope_parameters": {"rope_theta": 5e5})",
        R"("rope_parameters": {"rope_type": "yarn", "rope_theta": 5e5, "factor": 4})"}) {
    const ModelSpec model = load(fields);
    Json both = Json::parse(model.json);
    spell_rope_both_ways(both);
    EXPECT_FALSE(both["rope_scaling"].contains("rope_theta"));
    Json older = both, newer = both;
    older.erase("rope_parameters");
    for (const char* name : {"rope_theta", "rope_scaling"}) newer.erase(name);
    for (const Json& config : {both, older, newer}) {
      const std::string text = config.dump();
      EXPECT_EQ(load(text.substr(1, text.size() - 2)).signature(), model.signature()) << text;
    }
  }
}

TEST(ModelSpec, EveryFamilyCanBeExtendedAndReadsItsOwnExport) {
  using Scaling = std::pair<std::string, int64_t>;  // the key, and the length that its factor multiplies
  const std::map<std::string, Scaling> own_scalings{
      {"gemma4_text", {R"({"factor": 32})", 256}},
      {"gpt_oss", {R"({"factor": 64})", 2 * 4096}},  // its own factor is 32
      {"ministral3", {R"({"factor": 32})", 16384}},
      {"phi3",
       {R"({"rope_type": "longrope", "factor": 32, "original_max_position_embeddings": 128,
                    "short_factor": [1, 1, 1, 1], "long_factor": [1, 2, 4, 8]})",
        128}}};
  for (const families::Family& family : families::table()) {
    if (family.towers || family.architecture.empty()) continue;
    SCOPED_TRACE(family.type);
    const std::string fields = R"("pad_token_id": 0, "num_key_value_heads": 4, "model_type": ")" + family.type + '"';
    const auto own = own_scalings.find(family.type);
    const auto [setting, original] =
        own != own_scalings.end() ? own->second : Scaling{R"({"rope_type": "linear", "factor": 32})", 256};
    const ModelSpec plain = load(fields), extended = load(fields, setting);
    EXPECT_EQ(extended.max_positions, 32 * original);
    EXPECT_NE(extended.signature(), plain.signature());
    for (const ModelSpec& model : {plain, extended}) {
      Json exported = Json::parse(model.json);
      spell_rope_both_ways(exported);
      const ModelSpec reread = describe_model(exported.dump(), "config.json");
      EXPECT_EQ(reread.signature(), model.signature());
      EXPECT_EQ(reread.max_positions, model.max_positions);
    }
  }
}

TEST(ModelSpec, Gemma3StatesItsScaledLengthAndScalesOnlyItsFullLayers) {
  for (const std::string own : {R"("rope_scaling": {"rope_type": "linear", "factor": 8})",
                                R"("rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 8}})"}) {
    const std::string fields = R"("model_type": "gemma3_text", )" + own;
    const ModelSpec plain = load(fields), extended = load(fields, R"({"factor": 16})");
    EXPECT_EQ(plain.max_positions, 256);
    EXPECT_EQ(extended.max_positions, 512);
    EXPECT_FLOAT_EQ(extended.ropes[0].frequencies[1], plain.ropes[0].frequencies[1] / 2);
    EXPECT_EQ(extended.ropes[1].frequencies, plain.ropes[1].frequencies);
    EXPECT_THAT(test::refusal([&] { load(fields, R"({"rope_type": "yarn", "factor": 4})"); }),
                HasSubstr("For 1,024 positions, set rope_scaling: {rope_type: linear, factor: 32}"));
  }
}

TEST(ModelSpec, Gemma3HasAnOlderSpellingOfRopesByLayerAndGemma4None) {
  const Json source = Json::parse(R"({"text_config": {"model_type": "gemma3_text", "rope_parameters": {
      "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 7}, "sliding_attention": {"rope_theta": 5}}}})");
  Json config = source, wanted = source;
  spell_rope_both_ways(config);
  wanted["text_config"].update(Json::parse(
      R"({"rope_theta": 7, "rope_local_base_freq": 5, "rope_scaling": {"rope_type": "linear", "factor": 8}})"));
  EXPECT_EQ(config, wanted);
  config = source;
  config["text_config"]["model_type"] = "gemma4_text";
  wanted = config;
  spell_rope_both_ways(config);
  EXPECT_EQ(config, wanted);
}

TEST(ModelSpec, Olmo3sExportHasNoRopeThatTransformersWouldMisread) {
  const auto exported = [](const std::string& fields, const std::string& rope_scaling) {
    const ModelSpec model = load(R"("model_type": "olmo3", )" + fields, rope_scaling);
    Json config = Json::parse(model.json);
    spell_rope_both_ways(config);
    EXPECT_EQ(describe_model(config.dump(), "config.json").signature(), model.signature());
    return config;
  };
  Json raised = exported(R"("rope_theta": 5e5)", R"({"rope_theta": 8e6})");
  EXPECT_EQ(raised["rope_theta"], 8e6);
  EXPECT_EQ(raised["rope_parameters"][kSlidingLayers]["rope_theta"], 8e6);

  for (const std::string parameters : {R"({"rope_type": "yarn", "factor": 4, "rope_theta": 5e5})",
                                       R"({"full_attention": {"rope_type": "yarn", "factor": 4}})"}) {
    Json config = exported(R"("rope_parameters": )" + parameters, "");
    EXPECT_EQ(config["rope_theta"], 5e5);
    EXPECT_EQ(config["rope_scaling"]["factor"], 4);
    EXPECT_FALSE(config["rope_parameters"].contains("factor"));
  }
}

std::vector<int64_t> windows(const std::string& fields) {
  const ModelSpec model = load(fields);
  std::vector<int64_t> result(model.layers());
  std::ranges::transform(model.blocks, result.begin(),
                         [](const BlockSpec& block) { return block.find<AttentionSpec>()->window; });
  return result;
}

TEST(ModelSpec, WindowsFollowEachFamilysRules) {
  EXPECT_THAT(windows(R"("sliding_window": 8)"), ElementsAre(0, 0, 0));
  EXPECT_THAT(windows(R"("model_type": "mistral")"), ElementsAre(4096, 4096, 4096));
  EXPECT_THAT(windows(R"("model_type": "mistral", "sliding_window": null)"), ElementsAre(0, 0, 0));
  const std::string qwen = R"("model_type": "qwen2", "sliding_window": 8, "max_window_layers": 1)";
  EXPECT_THAT(windows(qwen), ElementsAre(0, 0, 0));
  EXPECT_THAT(windows(qwen + R"(, "use_sliding_window": true)"), ElementsAre(0, 8, 8));
  EXPECT_THAT(windows(qwen + R"(, "use_sliding_window": true,
      "layer_types": ["sliding_attention", "full_attention", "sliding_attention"])"),
              ElementsAre(8, 0, 8));
}

TEST(ModelSpec, CountsTheParametersOfQwen35) {
  EXPECT_EQ(describe_model(R"({"model_type": "qwen3_5", "text_config": {}})", "config.json").parameters(),
            8'953'803'264);
}

TEST(ModelSpec, Qwen35KeepsItsImageAxesAndItsPartialRopeWhenItIsExtended) {
  const ModelSpec model = load(R"("model_type": "qwen3_5_text", "rope_parameters": {"rope_type": "default",
      "rope_theta": 1e7, "mrope_section": [11, 11, 10], "mrope_interleaved": true})",
                               R"({"rope_type": "yarn", "factor": 4})");
  EXPECT_EQ(model.ropes[0].frequencies.size(), 32U);
  Json exported = Json::parse(model.json);
  spell_rope_both_ways(exported);
  for (const char* name : {"rope_parameters", "rope_scaling"}) {
    EXPECT_EQ(exported[name]["mrope_section"], Json::array({11, 11, 10}));
    EXPECT_EQ(exported[name]["mrope_interleaved"], true);
  }
}

TEST(ModelSpec, FieldsThatLeaveTheModelAsItIsAreTaken) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("model_type": "llama")", R"("resid_pdrop": 0.1, "embd_pdrop": 0.1)"},
      {R"("model_type": "granite")", R"("attention_dropout": 0.1)"},
      {R"("model_type": "phi3", "pad_token_id": 0)", R"("resid_pdrop": 0.0, "embd_pdrop": 0.0, "mlp_bias": false)"},
      {R"("model_type": "gemma4_text", "hidden_size_per_layer_input": 0)", R"("vocab_size_per_layer_input": 0)"}};
  for (const auto& [model, more] : cases) EXPECT_EQ(load(str(model, ", ", more)).signature(), load(model).signature());
}

TEST(ModelSpec, RefusesOtherMathematicsByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("model_type": "gemma")", "model_type"},
      {R"("architectures": ["LlamaForSequenceClassification"])", "architectures"},
      {R"("hidden_act": "gelu")", "hidden_act"},
      {R"("attention_dropout": 0.1)", "attention_dropout"},
      {R"("quantization_config": {"bits": 4})", "quantization_config"},
      {R"("attn_logit_softcapping": 50)", "attn_logit_softcapping"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("rope_scaling": {"rope_type": "dynamic", "factor": 2})", "dynamic"},
      {R"("rope_parameters": {"rope_type": "linear", "factor": 2, "mrope_section": [1]})", "mrope_section"},
      {R"("rope_scaling": {"rope_type": "llama3", "factor": 8})", "low_freq_factor is missing"},
      {R"("num_key_value_heads": 3)", "num_key_value_heads"},
      {R"("hidden_size": "wide")", "hidden_size"},
      {R"("head_dim": 7)", "head_dim"},
      {R"("pad_token_id": 100)", "pad_token_id"},
      {R"("model_type": "phi3", "pad_token_id": 0, "rope_scaling": {"type": "linear", "factor": 2})", "longrope"},
      {R"("model_type": "phi3", "pad_token_id": 0, "resid_pdrop": 0.1)", "resid_pdrop is 0.1, but only 0"},
      {R"("model_type": "granite", "new_multiplier": 2)", "new_multiplier"},
      {R"("model_type": "gemma4_text", "enable_moe_block": true)", "num_experts is missing"},
      {R"("model_type": "gemma4_text", "num_kv_shared_layers": 1)", "num_kv_shared_layers"},
      {R"("model_type": "gemma3_text", "use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {R"("model_type": "qwen3_5_text", "attn_output_gate": false)", "attn_output_gate"},
      {R"("model_type": "qwen3_5_text", "output_gate_type": "sigmoid")", "output_gate_type"},
      {R"("model_type": "qwen3_5_text", "hidden_act": "gelu_new")", "hidden_act"},
      {R"("model_type": "qwen3_5_text", "linear_num_key_heads": 5)", "linear_num_key_heads"},
      {R"("model_type": "qwen3_5_text", "linear_conv_kernel_dim": 1000000)", "linear_conv_kernel_dim"},
      {R"("model_type": "qwen3_5_text", "layer_types": ["full_attention", "sliding_attention", 1])", "layer_types"},
      {R"("model_type": "qwen3_5_text", "num_experts": 8)", "num_experts"},
      {R"("model_type": "gemma3", "text_config": {"model_type": "llama"})", "text_config: model_type"},
      {R"("model_type": "mistral3", "text_config": {}, "quantization_config": {"bits": 8})", "quantization_config"}};
  for (const auto& [fields, name] : cases) EXPECT_THAT(test::refusal([&] { load(fields); }), HasSubstr(name));
}

}  // namespace
}  // namespace longhaul
