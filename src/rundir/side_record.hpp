#pragma once

#include <filesystem>

#include "rundir/records.hpp"

// Small JSON files that a run can do without. A file of the same name that longhaul did not write is left alone.
namespace longhaul::rundir {

// An empty object if the file is missing, damaged or foreign. Refuses a newer format.
Json read_side_record(const std::filesystem::path& file);

bool write_side_record(const std::filesystem::path& file, Json record);  // false for a foreign file
void remove_side_record(const std::filesystem::path& file);

}  // namespace longhaul::rundir
