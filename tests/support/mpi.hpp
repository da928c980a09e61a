#pragma once

#include "longhaul/cluster/cluster.hpp"

namespace longhaul::test {

// The ranks of this test program.
const cluster::Cluster& mpi_cluster();
inline const cluster::Communicator& world() { return mpi_cluster().world(); }

}  // namespace longhaul::test
