#pragma once

#include "shared_directory.hpp"

// Launches of the sample run in a shared directory.
namespace longhaul::rundir {

inline std::string log_of(int64_t first, int64_t last) {
  std::string log;
  for (int64_t step = first; step <= last; ++step) log += test::sample_log_line(step);
  return log;
}

class Runs : public test::SharedDirectory {
 protected:
  void SetUp() override {
    SharedDirectory::SetUp();
    config.output_dir = directory;
    config.max_steps = 100;
  }

  int64_t launch(int64_t until) const {
    world.barrier("before a launch");
    const int64_t start = test::launch_sample(config, until, world);
    world.barrier("after a launch");
    return start;
  }

  std::string refusal() const {
    std::string message = "accepted";
    try {
      launch(50);
    } catch (const cluster::Agreed& agreed) {
      message = agreed.code() == ExitCode::bad_input ? agreed.what() : "failed";
    }
    world.barrier("after a refusal");
    return message;
  }

  void damage(const std::filesystem::path& checkpoint) const {
    on_root([&] { flip_a_bit(checkpoint / "rank-00002.h5", 900); });
  }
  std::filesystem::path folder(const std::string& prefix) const {
    return directory / *names_in(directory, prefix).rbegin();
  }
  static std::string log_in(const std::filesystem::path& folder) { return io::read_file(folder / "logging.jsonl"); }

  RunConfig config = default_config();
};

}  // namespace longhaul::rundir
