#include "data/repository/name.hpp"

#include <sstream>
#include <utility>

namespace longhaul::data::repository {

Name parse_name(std::string text, bool (*is_directory)(const std::filesystem::path&)) {
  Name name;
  for (const auto& [prefix, hub] :
       {std::pair("hf::", Name::Hub::hugging_face), std::pair("HF::", Name::Hub::hugging_face),
        std::pair("ms::", Name::Hub::model_scope), std::pair("MS::", Name::Hub::model_scope)}) {
    if (name.hub != Name::Hub::unsaid || !text.starts_with(prefix)) continue;
    name.hub = hub;
    text.erase(0, 4);
  }
  const auto cut_at = [&](char mark, const char* not_after) {
    const size_t at = text.rfind(mark);
    if (at == std::string::npos || text.find_first_of(not_after, at) != std::string::npos) return std::string();
    if (text.find_first_of("*?[", at) != std::string::npos) return std::string();  // a glob, as in 10:00/*.jsonl
    if (at + 1 == text.size() || is_directory(text)) return std::string();
    std::string tail = text.substr(at + 1);
    text.resize(at);
    return tail;
  };
  name.split = cut_at('@', "/:");
  std::istringstream subsets(cut_at(':', ""));
  for (std::string subset; std::getline(subsets >> std::ws, subset, '/');) {
    name.subsets.push_back(subset.substr(0, subset.find_last_not_of(' ') + 1));
  }
  name.place = std::move(text);
  return name;
}

}  // namespace longhaul::data::repository
