#include "arch/rope_config.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>

#include "longhaul/base/error.hpp"

#include "arch/families/family.hpp"

namespace longhaul {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr std::array kImageAxes{"mrope_section", "mrope_interleaved"};

// rope_scaling wins where both are there, as in transformers.
std::string section_name(const Fields& config) {
  return config.has("rope_scaling") && !config.raw("rope_scaling").empty() ? "rope_scaling" : "rope_parameters";
}

std::string rope_type(const Fields& rope) { return rope.word("rope_type", rope.word("type", "default")); }

void allow_fields(const Fields& rope, std::vector<std::string> own) {
  own.insert(own.end(), {"rope_type", "type", "rope_theta", "partial_rotary_factor", kOriginalLength});
  rope.allow_only(own);
}

// Slows frequency i by `factor` to the degree share(i, frequency), which is clamped to [0, 1].
template <class Share>
void slow_down(RopeSpec& config, double factor, Share share) {
  for (size_t index = 0; index < config.frequencies.size(); ++index) {
    const double frequency = config.frequencies[index];
    const double slowed = std::clamp<double>(share(static_cast<double>(index), frequency), 0, 1);
    config.frequencies[index] = static_cast<float>(frequency * (1 - slowed) + frequency / factor * slowed);
  }
}

void apply_llama3(const Fields& rope, double original_length, RopeSpec& config) {
  allow_fields(rope, {"factor", "low_freq_factor", "high_freq_factor"});
  const double low = rope.positive("low_freq_factor"), high = rope.positive("high_freq_factor");
  if (high < low) rope.reject("high_freq_factor", "it must not be below low_freq_factor");
  slow_down(config, rope.positive("factor"), [&](double, double frequency) {
    const double turns = original_length * frequency / kTurn;
    return turns <= low ? 1 : (high - turns) / (high - low);
  });
}

void apply_yarn(const Fields& rope, double original_length, double max_positions, double theta, RopeSpec& config) {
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

// The frequencies are divided by one of two lists of factors.
void apply_longrope(const Fields& rope, int64_t original_length, double max_positions, RopeSpec& config) {
  allow_fields(rope, {"factor", "attention_factor", "short_factor", "long_factor"});
  const auto divided = [&](const char* name) {
    const Json factors = rope.has(name) ? rope.raw(name) : Json();
    const auto is_positive = [](const Json& item) { return item.is_number() && item > 0; };
    std::vector<float> frequencies = config.frequencies;
    if (!factors.is_array() || factors.size() != frequencies.size() ||
        !std::all_of(factors.begin(), factors.end(), is_positive)) {
      rope.reject(name, str("it must be a list of ", frequencies.size(), " numbers above 0"));
    }
    for (size_t index = 0; index < factors.size(); ++index) frequencies[index] /= factors[index].get<float>();
    return frequencies;
  };
  config.long_frequencies = divided("long_factor");
  config.frequencies = divided("short_factor");
  config.original_length = original_length;
  const auto original = static_cast<double>(original_length);
  const double factor = rope.positive("factor", max_positions / original);
  const double amplitude = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original));
  config.amplitude = static_cast<float>(rope.positive("attention_factor", amplitude));
}

void take_query_growth(Json& section, const std::string& where, RopeSpec& config) {
  constexpr const char* kGrowth = "llama_4_scaling_beta";
  const Fields rope(section, where);
  config.query_growth = rope.has(kGrowth) && rope.raw(kGrowth) == 0 ? 0 : rope.positive(kGrowth);
  config.original_length = rope.whole(kOriginalLength, 1);
  for (const char* field : {kGrowth, "max_position_embeddings"}) section.erase(field);
}

int64_t whole_length(double positions) { return std::llround(std::min<double>(positions, INT32_MAX)); }

bool has_original_length(const std::string& type) { return type == "yarn" || type == "llama3" || type == "longrope"; }

// The scaling that a model has.
struct OwnScaling {
  std::string type;
  double factor = 1;
  int64_t original = 0;  // its limit without the scaling
  int64_t limit = 0;
};

OwnScaling own_scaling(const Fields& config, int64_t max_positions) {
  const Json section = rope_section(config);
  const Fields rope(section, str(config.where(), ", ", section_name(config)));
  OwnScaling own{.type = rope_type(rope), .original = max_positions, .limit = max_positions};
  if (own.type != "linear") own.original = rope.whole(kOriginalLength, 1, max_positions);
  if (own.type == "default") return own;
  const auto original = static_cast<double>(own.original);
  own.factor = rope.positive("factor", static_cast<double>(max_positions) / original);
  if (own.type == "linear" || own.type == "yarn") own.limit = std::max(own.limit, whole_length(original * own.factor));
  return own;
}

// A factor counts from the length before any scaling, so it takes the place of the model's own. Another type may do
// that only if it names that length.
void check_extends(const OwnScaling& own, const Fields& wanted, const std::string& type, int64_t limit) {
  const int64_t original = wanted.whole(kOriginalLength, 1, own.original);
  const bool is_meant = type == own.type || wanted.has(kOriginalLength);
  if (own.type == "default" || (is_meant && original == own.original && limit >= own.limit)) return;
  const double times = wanted.positive("factor", 1) > 1 ? wanted.positive("factor") : 2;
  refuse("rope_scaling: the model has its own, of type ", own.type, " and factor ", own.factor,
         ", with which it takes ", with_commas(own.limit), " positions, and this setting would undo that. For ",
         with_commas(whole_length(static_cast<double>(own.limit) * times)),
         " positions, set rope_scaling: {rope_type: ", own.type, ", factor: ", own.factor * times,
         "}; for no more than it takes, leave the key out");
}

// Llama 3.1 takes twice its original length times its factor, and Llama 3.2 half. Either grows with the factor.
double length_per_factor(const OwnScaling& own, const std::string& type, int64_t original) {
  const bool is_relative = type == "llama3" && own.type == type && original == own.original;
  return is_relative ? static_cast<double>(own.limit) / own.factor : static_cast<double>(original);
}

// Of a scaling that names none. For max_model_len, ms-swift takes the least whole number that reaches it.
double implied_factor(const OwnScaling& own, const std::string& type, int64_t original, const RunConfig& run) {
  if (type == "default") return 1;
  if (run.max_model_len) {
    const double unit = std::min(static_cast<double>(original), length_per_factor(own, type, original));
    return std::ceil(static_cast<double>(*run.max_model_len) / unit);
  }
  if (type != own.type) refuse("rope_scaling: ", type, " needs a factor; give one in a mapping, or set max_model_len");
  return own.factor;
}

// What transformers 4 takes for rope_scaling.
Json older_scaling(Json section) {
  const std::string type = rope_type(Fields(section, "rope_parameters"));
  if (type == "default") return nullptr;
  for (const char* field : {"rope_theta", "partial_rotary_factor"}) section.erase(field);
  if (type != "longrope") return section;
  return {{"type", type}, {"short_factor", section["short_factor"]}, {"long_factor", section["long_factor"]}};
}

bool is_by_layer(const Json& parameters) {
  return parameters.contains(kFullLayers) || parameters.contains(kSlidingLayers);
}

// For a family with a RoPE for each kind of layer. Every version reads the older spelling, but where one rope_theta
// serves both kinds, some give the sliding layers the default instead. Early versions of transformers 5 wrote
// rope_parameters that name no kind, which later ones cannot read.
void spell_layer_ropes(Json& config, const families::Family& family) {
  const std::string& sliding_field = family.sliding_theta_field;
  if (sliding_field.empty()) return;
  const Fields fields(config, "config.json");
  const Json defaults = Json::parse(family.defaults);
  const auto section_of = [&](const char* layer_type, const std::string& field) {
    return rope_section(fields, layer_type, fields.positive(field, defaults.at(field).get<double>()));
  };
  const Json full = section_of(kFullLayers, "rope_theta"), sliding = section_of(kSlidingLayers, sliding_field);
  const bool is_ambiguous = sliding_field == "rope_theta" && sliding["rope_theta"] != defaults.at(sliding_field);
  if (is_ambiguous || is_by_layer(config.value("rope_parameters", Json()))) {
    config["rope_parameters"] = {{kFullLayers, full}, {kSlidingLayers, sliding}};
  } else if (config.erase("rope_parameters") == 0) {
    return;
  }
  config["rope_theta"] = full["rope_theta"];
  if (sliding_field != "rope_theta") config[sliding_field] = sliding["rope_theta"];
  config["rope_scaling"] = older_scaling(full);
}

bool has_kinds_of_layers(const Fields& config) {
  if (config.has("rope_local_base_freq") || config.has("sliding_window_pattern")) return true;
  const Json types = config.has("layer_types") ? config.raw("layer_types") : Json::array();
  return std::adjacent_find(types.begin(), types.end(), std::not_equal_to()) != types.end();
}

}  // namespace

Json rope_section(const Fields& config) {
  const std::string name = section_name(config);
  config.pass_over("rope_parameters");
  if (config.has(name) && !config.raw(name).is_object()) config.reject(name, "it must be a mapping");
  Json section = config.has(name) ? config.raw(name) : Json::object();
  for (const char* field : {"rope_theta", "partial_rotary_factor"}) {
    if (config.has(field) && !section.contains(field)) section[field] = config.raw(field);
  }
  if (config.has(kOriginalLength)) section[kOriginalLength] = config.raw(kOriginalLength);
  return section;
}

Json rope_section(const Fields& config, const std::string& layer_type, double default_theta) {
  const auto mapping = [](const Fields& fields, const std::string& name) {
    if (fields.has(name) && !fields.raw(name).is_object()) fields.reject(name, "it must be a mapping");
    return fields.has(name) ? fields.raw(name) : Json::object();
  };
  const Json given = mapping(config, "rope_parameters"), scaling = mapping(config, "rope_scaling");
  const bool by_layer = is_by_layer(given);
  Json section = by_layer ? mapping(Fields(given, config.where() + ", rope_parameters"), layer_type) : Json::object();
  if (layer_type == kFullLayers) {
    if (!by_layer) section = given;
    section.update(scaling);
  }
  if (!section.contains("rope_theta")) section["rope_theta"] = given.value("rope_theta", Json(default_theta));
  return section;
}

RopeSpec read_rope(const Fields& config, Json section, const RopeRules& rules) {
  const std::string where = str(config.where(), ", ", section_name(config));
  RopeSpec result;
  if (rules.grows_queries) take_query_growth(section, where, result);
  if (rules.has_image_axes) {
    for (const char* field : kImageAxes) section.erase(field);
  }
  const Fields rope(section, where);
  const std::string type = rope_type(rope);
  const double share = rope.positive("partial_rotary_factor", 1), theta = rope.positive("rope_theta", 10000);
  const auto turning = static_cast<int64_t>(static_cast<double>(rules.head_size) * std::min(share, 1.0));
  const bool spans_head = type == "proportional";  // its channels that do not turn have frequencies of 0
  if (share > 1 || (share < 1 && !rules.may_be_partial && !spans_head)) {
    rope.reject("partial_rotary_factor", "only 1 is supported");
  }
  if (!spans_head && turning % 2 != 0) rope.reject("partial_rotary_factor", "it must leave an even number of channels");

  const int64_t width = spans_head ? rules.head_size : turning;
  for (int64_t channel = 0; channel < width; channel += 2) {  // in float32, to round as transformers does
    const float exponent = static_cast<float>(channel) / static_cast<float>(width);
    result.frequencies.push_back(channel + 1 < turning ? 1 / std::pow(static_cast<float>(theta), exponent) : 0);
  }
  const auto limit = static_cast<double>(rules.max_positions);
  if (type == "default") {
    allow_fields(rope, {});
  } else if (type == "linear" || spans_head) {
    allow_fields(rope, {"factor"});
    slow_down(result, rope.positive("factor", spans_head ? std::optional(1.0) : std::nullopt),
              [](double, double) { return 1.0; });
  } else if (type == "llama3") {
    apply_llama3(rope, rope.positive(kOriginalLength, limit), result);
  } else if (type == "yarn") {
    apply_yarn(rope, rope.positive(kOriginalLength, limit), limit, theta, result);
  } else if (type == "longrope") {
    apply_longrope(rope, rope.whole(kOriginalLength, 2, rules.max_positions), limit, result);
  } else {
    rope.reject(rope.has("rope_type") ? "rope_type" : "type",
                "only default, linear, llama3, yarn, longrope and proportional are supported");
  }
  return result;
}

int64_t position_limit(const Fields& config, int64_t max_positions) { return own_scaling(config, max_positions).limit; }

void override_rope(Json& config, const std::string& where, const RunConfig& run, int64_t max_positions) {
  const Json scaling = Json::parse(run.rope_scaling);
  const Fields model(config, where), wanted(scaling, "rope_scaling");
  const Json before = rope_section(model);
  const Fields old(before, where);
  const OwnScaling own = own_scaling(model, max_positions);
  const bool is_trained = run.has_begun || run.rope_is_inherited;
  const bool scales = wanted.has("factor") || run.max_model_len;
  const std::string type = wanted.word("rope_type", wanted.word("type", scales ? own.type : "default"));
  const bool keeps_type = type == own.type;
  const int64_t original = wanted.whole(kOriginalLength, 1, own.original);
  const double factor = wanted.has("factor") ? wanted.positive("factor") : implied_factor(own, type, original, run);
  const double theta = wanted.positive("rope_theta", old.positive("rope_theta", 10000));
  int64_t limit = whole_length(factor * length_per_factor(own, type, original));
  if (run.max_model_len > limit) {
    if (type != "default" || scaling.empty()) {
      refuse("max_model_len is ", with_commas(*run.max_model_len), ", past the ", with_commas(limit),
             " positions that the model takes; ",
             type == "default" ? "set rope_scaling: yarn" : "raise the factor of rope_scaling, or leave it out");
    }
    limit = *run.max_model_len;  // as with a higher rope_theta
  }
  if (!is_trained) check_extends(own, wanted, type, limit);

  Json section = keeps_type ? before : Json::object();
  for (const char* field : {"type", kOriginalLength}) section.erase(field);
  if (factor != own.factor) section.erase("attention_factor");  // it follows from the factor
  section.update(scaling);
  section["rope_type"] = type;
  if (type != "default") section["factor"] = factor;
  section.erase(kOriginalLength);
  if (has_original_length(type)) section[kOriginalLength] = original;
  if (old.has("partial_rotary_factor")) section["partial_rotary_factor"] = old.raw("partial_rotary_factor");
  for (const char* field : kImageAxes) {
    if (old.has(field) && !section.contains(field)) section[field] = old.raw(field);
  }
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
  config["max_position_embeddings"] = type == "linear" ? original : limit;  // see position_limit
}

void spell_rope_both_ways(Json& config) {
  if (config.value("text_config", Json()).is_object()) return spell_rope_both_ways(config["text_config"]);
  const Fields fields(config, "config.json");
  const auto family = std::ranges::find(families::table(), fields.word("model_type", ""), &families::Family::type);
  if (family != families::table().end() && family->has_ropes_by_layer) return spell_layer_ropes(config, *family);
  const Json newer = fields.has("rope_parameters") ? fields.raw("rope_parameters") : Json::object();
  if (is_by_layer(newer)) return;
  // Every version reads the older spelling, and the newer one cannot be made without the family's defaults and rules.
  if (newer.empty() && (!fields.has("rope_theta") || has_kinds_of_layers(fields))) return;

  Json section = rope_section(fields);
  const std::string type = rope_type(Fields(section, fields.where()));
  section["rope_type"] = type;
  if (!has_original_length(type)) {
    section.erase(kOriginalLength);
  } else if (!section.contains(kOriginalLength) && fields.has("max_position_embeddings")) {
    section[kOriginalLength] = fields.raw("max_position_embeddings");  // vLLM has no default for it
  }
  for (const char* field : {"rope_theta", "partial_rotary_factor"}) {
    if (section.contains(field)) config[field] = section[field];
  }
  if (type == "longrope" && section.contains(kOriginalLength)) config[kOriginalLength] = section[kOriginalLength];
  if (type != "longrope" || section_name(fields) != "rope_scaling") config["rope_scaling"] = older_scaling(section);
  if (type == "default" && config.value("model_type", "").starts_with("qwen3_vl")) {
    config["rope_scaling"] = section;  // where transformers 4 looks for the axes' sections
  }
  config["rope_parameters"] = section;
}

}  // namespace longhaul
