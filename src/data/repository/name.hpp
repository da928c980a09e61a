#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace longhaul::data::repository {

// An entry of `dataset` in the form [hf::]PLACE[:SUBSET[/SUBSET...]][@SPLIT], less any #N.
struct Name {
  enum class Hub { unsaid, hugging_face, model_scope };

  Hub hub = Hub::unsaid;
  std::string place;  // an id or a directory
  std::vector<std::string> subsets;
  std::string split;
};

// Any text is a name. `is_directory` tells where a colon or an @ is part of a path.
Name parse_name(std::string text, bool (*is_directory)(const std::filesystem::path&));

}  // namespace longhaul::data::repository
