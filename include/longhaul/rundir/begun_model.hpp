#pragma once

#include <filesystem>
#include <string>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/config/run_config.hpp"

// What a run remembers of its base model, which other programs may update or purge. One process's work.
namespace longhaul::rundir {

constexpr const char* kRevisionKey = "model_revision";  // among a manifest's defining keys
constexpr const char* kTeacherRevisionKey = "teacher_revision";

struct BegunModel {
  std::string revision;  // the commit, for a model from the Hugging Face cache

  // A checkpoint's sound copy of the model's small files. Set only if the run also has all the weights.
  std::filesystem::path copy;
  std::string teacher_revision;  // as `revision`, from the first checkpoint on
};

// Empty for a new run, and of a model that the run may change. It needs no hold on the run directory.
BegunModel begun_model(const RunConfig& config);

std::string revision_in(const checkpoint::Manifest& manifest);

// For the launches that come before the first checkpoint. A failure to write only warns.
void pin_revision(const std::filesystem::path& folder, const std::string& revision);
std::string pinned_revision(const std::filesystem::path& folder);

// Whether `directory` still has each of the files in `copy`.
bool has_files_of(const std::filesystem::path& directory, const std::filesystem::path& copy);

}  // namespace longhaul::rundir
