#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/plan/shortage.hpp"

// memory.json in output_dir: the launches that ran out of memory. One process's work.
namespace longhaul::rundir {

// The batch scripts look for it in their log.
constexpr std::string_view kPlansWithLess = "The next launch plans with less, if any layout needs less";

// A launch writes this before it takes its memory, since the kernel kills without a warning.
struct Attempt {
  std::string slurm_launch;  // see this_slurm_launch()
  double time = 0;           // since 1970
  MemoryUse use;
  int64_t start_step = 0;
  bool saves_in_background = false;          // from a copy, which the estimate leaves out
  std::map<std::string, int64_t> oom_kills;  // of each node at the start, by its boot id

  // Once it is known to have run out.
  std::optional<Memory> lacked;
  std::optional<int64_t> end_step;

  bool saw_oom_kill_here() const;
};

struct MemoryRecord {
  std::vector<Shortage> shortages;
  std::optional<Attempt> latest;  // none if it ended in order

  void note_shortage(Memory memory, std::optional<int64_t> step);  // of the latest
};

// "17.2" after job 17's second requeue; empty outside Slurm.
std::string this_slurm_launch();

std::string to_text(const MemoryRecord& record);
MemoryRecord memory_record_from(std::string_view text);  // empty if it is damaged

// Refuses a newer format.
MemoryRecord read_memory_record(const std::filesystem::path& output_dir);

// An empty record removes the file. False if there is no room, or the file is another program's.
bool write_memory_record(const std::filesystem::path& output_dir, const MemoryRecord& record);

// For the time just after a launch has died. Records it as killed for lack of memory, if that `is_certain` or this
// node's kernel has killed for memory since it began, and returns the reason that `status` then gives.
std::optional<std::string> record_memory_kill(const std::filesystem::path& output_dir, bool is_certain);

}  // namespace longhaul::rundir
