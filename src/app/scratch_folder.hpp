#pragma once

#include <filesystem>

namespace longhaul::app {

// A new folder in TMPDIR. Only its user may read it, and it goes with the object. A process has one at a time.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

  // With what it holds now, it also goes if Ctrl-C, a hang-up, a closed pipe or TERM ends the process. Call it once.
  void remove_on_signals() const;

 private:
  std::filesystem::path path_;
};

}  // namespace longhaul::app
