#pragma once

#include <filesystem>
#include <string>

#include "longhaul/base/error.hpp"

// Why the latest launch ended before it began to train. It is kept beside the run's records, and changes none of them.
namespace longhaul::rundir {

// Where there is no run yet, only a Slurm job leaves a record: anyone else has the message before them. These two never
// throw, since the launch has its own outcome to report.
void record_refusal(const std::filesystem::path& output_dir, ExitCode code, const std::string& message);
void clear_refusal(const std::filesystem::path& output_dir);

// Empty if there is none, or if a launch has written its status since.
std::string read_refusal(const std::filesystem::path& output_dir);

}  // namespace longhaul::rundir
