#include "generate/habits.hpp"

#include "longhaul/base/error.hpp"

#include "base/json.hpp"

namespace longhaul::generate {

Habits read_habits(const std::filesystem::path& directory) {
  std::filesystem::path file = directory / "generation_config.json";
  if (!std::filesystem::exists(file)) file = directory / "config.json";
  Json json = read_json_object(file);
  if (const Json text = json.value("text_config", Json());
      text.is_object() && json.value("eos_token_id", Json()).is_null()) {
    json["eos_token_id"] = text.value("eos_token_id", Json());
  }
  const auto number = [&](const char* key, double usual, double least, double most) {
    const Json value = json.value(key, Json());
    if (value.is_null()) return usual;
    if (!value.is_number() || value < least || value > most) {
      refuse(file.string(), ": ", key, " must be a number from ", least, " to ", most, ", not ", value.dump());
    }
    return value.get<double>();
  };

  Habits habits;
  habits.sampling.repetition_penalty = number("repetition_penalty", 1, 1e-3, 1e3);
  habits.sampling.top_k = static_cast<int64_t>(number("top_k", 50, 0, INT32_MAX));
  habits.sampling.top_p = number("top_p", 1, 0, 1);
  for (const Json& id : json.value("eos_token_id", Json())) {  // none, one, or a list
    if (!id.is_number_integer()) refuse(file.string(), ": eos_token_id must be token ids, not ", id.dump());
    habits.stop_tokens.insert(id.get<int32_t>());
  }
  return habits;
}

}  // namespace longhaul::generate
