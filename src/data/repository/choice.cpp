#include "data/repository/choice.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul::data::repository {
namespace {

std::string listed(std::vector<std::string> names) {
  constexpr size_t most = 30;
  const size_t count = names.size();
  names.resize(std::min(count, most));
  return join(names) + (count > most ? str(" and ", count - most, " more") : "");
}

class Chooser {
 public:
  Chooser(const Name& name, Purpose purpose, const std::vector<Subset>& subsets, const SplitsOf& splits_of)
      : name_(name), purpose_(purpose), subsets_(subsets), splits_of_(splits_of) {}

  Choice run() {
    if (name_.subsets.empty()) take(default_subset(), name_.split);
    for (const std::string& word : name_.subsets) take_named(word);
    choice_.files.assign(files_.begin(), files_.end());
    return std::move(choice_);
  }

 private:
  std::vector<std::string> subset_names() const {
    std::vector<std::string> names;
    names.reserve(subsets_.size());
    for (const Subset& subset : subsets_) names.push_back(subset.name);
    return names;
  }

  const Subset* find_default() const {
    if (subsets_.size() == 1) return &subsets_.front();
    auto found = std::ranges::find(subsets_, true, &Subset::is_default);
    if (found == subsets_.end()) found = std::ranges::find(subsets_, "default", &Subset::name);
    return found != subsets_.end() ? &*found : nullptr;
  }

  const Subset& default_subset() const {
    if (const Subset* subset = find_default()) return *subset;
    refuse(name_.place, " has no default subset; write ", name_.place, ":NAME, with all or one of ",
           listed(subset_names()));
  }

  // ms-swift's registry makes subsets of some datasets' splits, as in `:validation`.
  void take_named(const std::string& word) {
    if (const auto subset = std::ranges::find(subsets_, word, &Subset::name); subset != subsets_.end()) {
      return take(*subset, name_.split);
    }
    if (word == "all") {
      for (const Subset& subset : subsets_) take(subset, name_.split);
      return;
    }
    const Subset* usual = find_default();
    if (usual != nullptr && name_.split.empty() && splits_of_(*usual).contains(word)) return take(*usual, word);
    const std::string guess = nearest(word, subset_names());
    refuse(name_.place, " has no subset ", word, "; ",
           guess.empty() ? "its subsets are " + listed(subset_names()) : "did you mean " + guess + "?");
  }

  std::string usual_split(const SplitLists& splits) {
    if (purpose_ == Purpose::training) return "train";
    for (const char* split : {"validation", "valid", "val", "dev", "eval", "test"}) {
      if (splits.contains(split)) return split;
    }
    if (splits.size() > 1) return "validation";
    choice_.lacks_validation = true;
    return splits.begin()->first;
  }

  void take(const Subset& subset, std::string split) {
    const SplitLists splits = splits_of_(subset);
    const std::string whole = subsets_.size() > 1 ? str(name_.place, ':', subset.name) : name_.place;
    if (splits.empty()) {
      refuse(whole,
             " has no JSON, CSV, text, Parquet or Arrow file. If a script or an archive holds its data, load it ",
             "with the datasets library and save it with save_to_disk");
    }
    if (split.empty() && purpose_ != Purpose::all_splits) split = usual_split(splits);
    std::vector<std::string> names;
    for (const auto& [known, files] : splits) {
      names.push_back(known);
      if (!split.empty() && known != split) continue;
      if (files.empty() && !split.empty()) {
        refuse("the split ", split, " of ", whole,
               " lacks a file that the card names, or has no JSON, CSV, text, Parquet or ", "Arrow file");
      }
      files_.insert(files.begin(), files.end());
      choice_.splits.push_back(subsets_.size() > 1 ? str(known, " of ", subset.name) : known);
    }
    if (split.empty() || splits.contains(split)) return;
    refuse(whole, " has no split ", split, "; write ", whole, "@NAME, with one of ", listed(names));
  }

  const Name& name_;
  Purpose purpose_;
  const std::vector<Subset>& subsets_;
  const SplitsOf& splits_of_;
  std::set<std::string> files_;
  Choice choice_;
};

}  // namespace

Choice choose_files(const Name& name, Purpose purpose, const std::vector<Subset>& subsets, const SplitsOf& splits_of) {
  const std::vector<Subset> only{Subset()};
  return Chooser(name, purpose, subsets.empty() ? only : subsets, splits_of).run();
}

}  // namespace longhaul::data::repository
