#include <gtest/gtest.h>

#include "mpi.hpp"

namespace {
const longhaul::cluster::Cluster* running_cluster = nullptr;
}

const longhaul::cluster::Cluster& longhaul::test::mpi_cluster() { return *running_cluster; }

int main(int argc, char** argv) {
  const longhaul::cluster::Cluster cluster;
  running_cluster = &cluster;
  if (cluster.world().rank() != 0) GTEST_FLAG_SET(brief, true);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
