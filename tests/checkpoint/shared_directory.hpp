#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <set>

#include "longhaul/io/files.hpp"

#include "sample_run.hpp"
#include "support/mpi.hpp"
#include "support/scratch.hpp"

namespace longhaul::test {

// Every test gets one directory that all ranks share.
class SharedDirectory : public testing::Test {
 protected:
  void SetUp() override {
    std::string path = scratch_.path() / "run";
    world.broadcast("sharing a directory", path);
    directory = path;
  }
  void TearDown() override { world.barrier("ending a test"); }

  // While the other ranks wait.
  void on_root(const std::function<void()>& work) const {
    world.barrier("before rank 0's work");
    cluster::agree(world, "rank 0's work", [&] {
      if (world.is_root()) work();
    });
  }

  static std::set<std::string> names_in(const std::filesystem::path& folder, const std::string& prefix = "") {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().filename().string().starts_with(prefix)) names.insert(entry.path().filename());
    }
    return names;
  }

  static void flip_a_bit(const std::filesystem::path& path, int64_t offset) {
    const io::File file(path, io::File::Mode::update);
    char byte = 0;
    file.read(offset, &byte, 1);
    byte ^= 1;
    file.write(offset, &byte, 1);
  }

  const cluster::Communicator& world = mpi_cluster().world();
  std::filesystem::path directory;

 private:
  Scratch scratch_;
};

}  // namespace longhaul::test
