#include "config/rope_config.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "longhaul/base/error.hpp"

namespace longhaul {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr const char* kOriginalLength = "original_max_position_embeddings";

// rope_scaling wins where both are there, as in transformers.
std::string section_name(const Fields& config) {
  return config.has("rope_scaling") && !config.raw("rope_scaling").empty() ? "rope_scaling" : "rope_parameters";
}

// The section, with the fields that older configs keep at the top level.
Json rope_section(const Fields& config) {
  const std::string name = section_name(config);
  if (config.has(name) && !config.raw(name).is_object()) config.reject(name, "it must be a mapping");
  Json section = config.has(name) ? config.raw(name) : Json::object();
  for (const char* field : {"rope_theta", "partial_rotary_factor"}) {
    if (!section.contains(field) && config.has(field)) section[field] = config.raw(field);
  }
  if (config.has(kOriginalLength)) section[kOriginalLength] = config.raw(kOriginalLength);
  return section;
}

std::string rope_type(const Fields& rope) { return rope.word("rope_type", rope.word("type", "default")); }

void allow_fields(const Fields& rope, std::vector<std::string> own) {
  own.insert(own.end(), {"rope_type", "type", "rope_theta", "partial_rotary_factor", kOriginalLength});
  rope.allow_only(own);
}

// Slows frequency i by `factor` to the degree share(i, frequency), which is clamped to [0, 1].
template <class Share>
void slow_down(RopeConfig& config, double factor, Share share) {
  for (size_t index = 0; index < config.frequencies.size(); ++index) {
    const double frequency = config.frequencies[index];
    const double slowed = std::clamp<double>(share(static_cast<double>(index), frequency), 0, 1);
    config.frequencies[index] = static_cast<float>(frequency * (1 - slowed) + frequency / factor * slowed);
  }
}

void apply_llama3(const Fields& rope, double original_length, RopeConfig& config) {
  allow_fields(rope, {"factor", "low_freq_factor", "high_freq_factor"});
  const double low = rope.positive("low_freq_factor"), high = rope.positive("high_freq_factor");
  if (high < low) rope.reject("high_freq_factor", "it must not be below low_freq_factor");
  slow_down(config, rope.positive("factor"), [&](double, double frequency) {
    const double turns = original_length * frequency / kTurn;
    return turns <= low ? 1 : (high - turns) / (high - low);
  });
}

void apply_yarn(const Fields& rope, double original_length, double max_positions, double theta, RopeConfig& config) {
  allow_fields(rope, {"factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate",
                      "finetuned"});
  const double factor = rope.positive("factor", max_positions / original_length);
  const auto gain = [&](double scale) { return factor <= 1 ? 1 : 0.1 * scale * std::log(factor) + 1; };
  const auto is_set = [&](const char* name) { return rope.has(name) && rope.raw(name) != 0; };
  const double amplitude = is_set("mscale") && is_set("mscale_all_dim")
                               ? gain(rope.positive("mscale")) / gain(rope.positive("mscale_all_dim"))
                               : gain(1);
  config.amplitude = static_cast<float>(rope.positive("attention_factor", amplitude));

  // The index of the frequency that makes so many turns over the original length.
  const auto pairs = static_cast<double>(config.frequencies.size());
  const auto index_of = [&](double turns) {
    return pairs * std::log(original_length / turns / kTurn) / std::log(theta);
  };
  double first = index_of(rope.positive("beta_fast", 32)), last = index_of(rope.positive("beta_slow", 1));
  if (rope.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double ramp = last == first ? 0.001 : last - first;
  slow_down(config, factor, [&](double index, double) { return (index - first) / ramp; });
}

}  // namespace

RopeConfig read_rope(const Fields& config, int64_t head_size, int64_t max_positions) {
  const Json section = rope_section(config);
  const Fields rope(section, str(config.where(), ", ", section_name(config)));
  if (rope.positive("partial_rotary_factor", 1) != 1) rope.reject("partial_rotary_factor", "only 1 is supported");

  RopeConfig result;
  const double theta = rope.positive("rope_theta", 10000);
  for (int64_t channel = 0; channel < head_size; channel += 2) {  // in float32, to round as transformers does
    const float exponent = static_cast<float>(channel) / static_cast<float>(head_size);
    result.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  const auto limit = static_cast<double>(max_positions);
  const std::string type = rope_type(rope);
  if (type == "default") {
    allow_fields(rope, {});
  } else if (type == "linear") {
    allow_fields(rope, {"factor"});
    slow_down(result, rope.positive("factor"), [](double, double) { return 1.0; });
  } else if (type == "llama3") {
    apply_llama3(rope, rope.positive(kOriginalLength, limit), result);
  } else if (type == "yarn") {
    apply_yarn(rope, rope.positive(kOriginalLength, limit), limit, theta, result);
  } else {
    rope.reject(rope.has("rope_type") ? "rope_type" : "type", "only default, linear, llama3 and yarn are supported");
  }
  return result;
}

void override_rope(Json& config, const std::string& where, const Json& scaling, int64_t max_positions) {
  const Fields model(config, where), wanted(scaling, "rope_scaling");
  const Json before = rope_section(model);
  const Fields old(before, where);
  const std::string type = rope_type(wanted);
  const int64_t original = wanted.whole(kOriginalLength, 1, old.whole(kOriginalLength, 1, max_positions));
  const double theta = wanted.positive("rope_theta", old.positive("rope_theta", 10000));

  Json section = scaling;
  section["rope_type"] = type;
  if (type == "yarn" || type == "llama3") section[kOriginalLength] = original;
  if (old.has("partial_rotary_factor")) section["partial_rotary_factor"] = old.raw("partial_rotary_factor");
  const bool new_spelling = model.has("rope_parameters");
  config.erase("rope_scaling");
  config.erase(kOriginalLength);
  if (new_spelling) {
    section["rope_theta"] = theta;
  } else {
    section.erase("rope_theta");
    config["rope_theta"] = theta;
  }
  config[new_spelling ? "rope_parameters" : "rope_scaling"] = section;
  const double extended =
      static_cast<double>(original) * wanted.positive("factor", type == "default" ? std::optional(1.0) : std::nullopt);
  config["max_position_embeddings"] = std::llround(std::min<double>(extended, INT32_MAX));
}

}  // namespace longhaul
