#include "longhaul/checkpoint/recorded_keys.hpp"

#include <array>

#include "longhaul/base/log.hpp"

#include "base/format_version.hpp"
#include "base/json.hpp"
#include "config/keys.hpp"

namespace longhaul::checkpoint {
namespace {

constexpr int64_t kFormat = 1;
constexpr std::string_view kRope = "rope_scaling";
constexpr std::array<const char*, 3> kRecorded{"rope_scaling", "system", "chat_template_kwargs"};

}  // namespace

std::string recorded_keys_text(const Definition& run, bool is_adapter) {
  Json json{{"format_version", kFormat}};
  for (const char* name : kRecorded) {
    const auto found = run.find(name);
    if (found == run.end() || found->second == "null" || (name == kRope && !is_adapter)) continue;
    json[name] = Json::parse(found->second);
  }
  return json.size() > 1 ? json.dump(2) + '\n' : "";
}

RunConfig with_recorded_keys(RunConfig run, const std::filesystem::path& directory) {
  const std::filesystem::path file = directory / kRecordedKeysName;
  const Json json = read_json_if_present(file);
  refuse_newer_format(file.string(), json.value("format_version", Json(kFormat)), kFormat);
  for (const char* name : kRecorded) {
    const Key* key = find_key(name);
    if (key == nullptr || !json.contains(name)) continue;
    RunConfig recorded = run;
    if (!key->binding.set(recorded, json[name])) refuse(file.string(), ": ", name, " must be ", key->binding.accepts);
    if (key->binding.get(recorded) != key->binding.get(run)) {
      if (run.given.contains(name)) continue;
      log::info("note: ", name, " is taken from ", file.string());
      run = recorded;
    }
    if (name == kRope) run.rope_is_inherited = true;
  }
  return run;
}

}  // namespace longhaul::checkpoint
