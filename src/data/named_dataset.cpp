#include "longhaul/data/named_dataset.hpp"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <set>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/data/record_reader.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/io/hub_dataset.hpp"

#include "base/paths.hpp"
#include "data/repository/choice.hpp"
#include "data/repository/saved_folder.hpp"
#include "data/repository/splits.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;
using repository::Choice;
using repository::Name;
using repository::Subset;

bool selects(const Name& name) { return !name.subsets.empty() || !name.split.empty(); }

// Most relative paths are well-formed ids too.
bool is_of_hub(const Name& name) {
  if (name.hub == Name::Hub::model_scope) {
    refuse(name.place, " is ModelScope's, which longhaul does not fetch from; give its id on the Hugging Face hub, or ",
           "download it with ModelScope's tools and give the directory");
  }
  if (name.hub == Name::Hub::hugging_face && !io::is_model_id(name.place)) {
    refuse("'", name.place, "' is not the id of a dataset (owner/name)");
  }
  if (name.hub == Name::Hub::hugging_face) return true;
  return io::is_model_id(name.place) && !is_present(name.place) && named_format(name.place) == NamedFormat::none &&
         !name.place.ends_with(".arrow");
}

std::vector<Subset> read_subsets(const fs::path& directory) {
  for (const std::string name : {io::kDatasetYaml, io::kDatasetCard}) {
    if (!is_present(directory / name)) continue;
    const std::string file = directory / name, text = read_input(file);
    std::vector<Subset> subsets =
        repository::parse_subsets(name == io::kDatasetCard ? repository::front_matter(text, file) : text, file);
    if (!subsets.empty()) return subsets;
  }
  return {};
}

Choice choose_in(const io::DatasetFolder& folder, const Name& name, Purpose purpose) {
  return repository::choose_files(name, purpose, read_subsets(folder.directory),
                                  [&](const Subset& subset) { return files_by_split(subset, folder.files); });
}

Choice choose_in_directory(const Name& name, Purpose purpose) {
  if (!repository::is_saved_folder(name.place)) return choose_in(io::read_dataset_folder(name.place), name, purpose);
  repository::SplitLists splits = repository::saved_splits(name.place);
  return repository::choose_files(name, purpose, {}, [&](const Subset&) { return splits; });
}

std::string how_to_fetch(const std::string& entry) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("/:@._-").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  return str("run `longhaul fetch ", std::ranges::all_of(entry, is_plain) ? "--dataset " + entry : "CONFIG",
             "` on a machine with internet access");
}

// Training on a part would go unnoticed.
Choice choose_in_cache(const io::DatasetFolder& folder, const Name& name, Purpose purpose, const std::string& entry) {
  const auto is_missing = [&](const std::string& file) { return !fs::exists(examine_path(folder.directory / file)); };
  const auto refuse_part = [&] { refuse(entry, " is not wholly in the Hugging Face cache; ", how_to_fetch(entry)); };
  if (std::ranges::count(folder.files, io::kDatasetCard) > 0 && is_missing(io::kDatasetCard)) refuse_part();
  Choice choice;
  try {
    choice = choose_in(folder, name, purpose);
  } catch (const InputError& error) {
    if (folder.is_listed) throw;
    refuse(error.what(), ". Another program put it in the cache, perhaps in part; ", how_to_fetch(entry));
  }
  if (std::ranges::any_of(choice.files, is_missing)) refuse_part();
  if (!folder.is_listed && repository::lacks_shards(choice.files)) refuse_part();
  return choice;
}

bool is_picture(const fs::path& file) {
  static const std::set<std::string> extensions{".jpg", ".jpeg", ".png", ".webp"};
  return extensions.contains(plain_name(file.extension().string()));
}

}  // namespace

bool find_named_dataset(DataSource& source, Purpose purpose) {
  const Name name = repository::parse_name(source.name, is_folder);
  if (is_present(source.name) && !is_folder(source.name)) return false;
  fs::path directory = name.place;
  Choice choice;
  if (is_of_hub(name)) {
    const std::optional<io::DatasetFolder> folder = io::look_for_dataset(name.place);
    if (!folder) {
      refuse("there is no file or directory ", name.place, ", and no such dataset in the Hugging Face cache (",
             io::hub_repository(name.place).parent_path().string(), "). If it is the hub's, ",
             how_to_fetch(source.name));
    }
    directory = folder->directory;
    choice = choose_in_cache(*folder, name, purpose, source.name);
  } else if (is_folder(name.place) && (selects(name) || repository::is_saved_folder(name.place))) {
    choice = choose_in_directory(name, purpose);
  } else {
    return false;
  }
  for (const std::string& file : choice.files) {
    if (std::error_code error; fs::file_size(directory / file, error) != 0) source.files.push_back(directory / file);
  }
  if (source.files.empty()) refuse(source.name, " has only empty files");
  source.origin = str("the split ", join(choice.splits, " and "), " in ", directory.string());
  source.lacks_validation = choice.lacks_validation;
  return true;
}

std::optional<fs::path> fetch_named_dataset(const std::string& entry, Purpose purpose) {
  const std::string text = parse_source(entry).name;
  const Name name = repository::parse_name(text, is_folder);
  if (is_present(text) || !is_of_hub(name)) return std::nullopt;
  if (name.hub == Name::Hub::unsaid && !io::is_meant_for_hub(name.place)) return std::nullopt;
  return io::fetch_dataset(name.place, [&](const io::DatasetFolder& folder) {
    std::vector<std::string> files = choose_in(folder, name, purpose).files;
    if (!std::ranges::all_of(files, repository::is_columnar)) {  // their records may name them
      std::ranges::copy_if(folder.files, std::back_inserter(files), is_picture);
    }
    return files;
  });
}

}  // namespace longhaul::data
