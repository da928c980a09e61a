#include "data/pictures/file_list.hpp"

#include <vector>

#include "longhaul/base/hash.hpp"
#include "longhaul/cluster/agree.hpp"

#include "base/json.hpp"
#include "data/in_parallel.hpp"
#include "data/pictures/image.hpp"
#include "data/pictures/stored.hpp"

namespace longhaul::data::pictures {
namespace {

namespace fs = std::filesystem;

std::string digest_of(const std::vector<uint64_t>& states) {
  return Hasher().bytes(states.data(), states.size() * sizeof(uint64_t)).hex();
}

uint64_t state_of(const fs::path& found, uint64_t stamp) {
  return found.empty() ? 0 : hash64(str(stamp, found.native()));
}

uint64_t present_state(const std::string& given, const fs::path& data_file) {
  const std::optional<fs::path> file = find_file(given, data_file);
  try {
    return file ? state_of(*file, Stored(*file).stamp()) : 0;
  } catch (const BadPicture&) {
    return 0;
  }
}

}  // namespace

void FileList::add(const std::string& given, const fs::path& data_file, const fs::path& found, uint64_t stamp) {
  const std::scoped_lock lock(mutex_);
  states_[data_file].emplace(given, state_of(found, stamp));
}

std::string FileList::to_text(std::span<const fs::path> data_files) const {
  const std::scoped_lock lock(mutex_);
  if (states_.empty()) return {};
  Json paths = Json::array();
  std::vector<uint64_t> states;
  for (const fs::path& data_file : data_files) {
    Json& of_file = paths.emplace_back(Json::array());
    const auto found = states_.find(data_file);
    if (found == states_.end()) continue;
    for (const auto& [given, state] : found->second) {
      of_file.push_back(given);
      states.push_back(state);
    }
  }
  return Json{{"digest", digest_of(states)}, {"paths", std::move(paths)}}.dump();
}

ListDigests look_again(const std::string& text, std::span<const fs::path> data_files, int threads) {
  if (text.empty()) return {};
  const Json list = json_from(text);
  std::vector<std::pair<const std::string*, const fs::path*>> sought;
  for (size_t file = 0; file < data_files.size(); ++file) {
    for (const Json& given : list.at("paths").at(file)) {
      sought.emplace_back(&given.get_ref<const std::string&>(), &data_files[file]);
    }
  }
  std::vector<uint64_t> states(sought.size());
  in_parallel(sought.size(), threads, [&](size_t at) {
    cluster::throw_if_stopping();
    states[at] = present_state(*sought[at].first, *sought[at].second);
    return true;
  });
  return {.listed = list.at("digest"), .present = digest_of(states)};
}

}  // namespace longhaul::data::pictures
