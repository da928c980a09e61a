#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "longhaul/rundir/memory_record.hpp"
#include "longhaul/train/hardware.hpp"

namespace longhaul::train {

// Makes a launch plan with less than those that ran out of memory, and leaves word for the next if this one does.
class MemoryGuard {
 public:
  // Collective, for a launch that holds the run directory.
  MemoryGuard(std::filesystem::path output_dir, const Hardware& hardware, const cluster::Cluster& cluster);

  LayoutChoice choose(const Workload& work) const;

  // Collective, just before the layout takes its memory to train on from `step`. If it would only repeat a launch that
  // ran out of memory and saved nothing, that is thrown as cluster::Agreed.
  void begin(const Workload& work, const Layout& layout, int64_t step);

  // For any rank that knows of a failure. If memory ran out, it records that, adds to the message and returns true.
  bool note_failure(std::string& message, int64_t step);

  // For a launch that all ranks end together.
  void end();

 private:
  void look_for_kill();
  void check_differs(const Workload& work, const rundir::Attempt& failed, const rundir::Attempt& next);
  bool write() const { return rundir::write_memory_record(output_dir_, record_); }

  std::filesystem::path output_dir_;
  const Allocation& allocation_;
  const cluster::Cluster& cluster_;
  MemoryBytes capacity_;
  rundir::MemoryRecord record_;  // the same on all ranks
  bool has_begun_ = false;
};

}  // namespace longhaul::train
