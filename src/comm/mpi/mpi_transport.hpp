#pragma once

#include <memory>
#include <string>

#include "longhaul/comm/group.hpp"

namespace longhaul::comm {

// With `staged`, tensors pass through the device's host buffers, as they must on a GPU.
std::unique_ptr<Transport> open_mpi_transport(const kernels::Device& device, bool staged);

// Collective. Takes host tensors, whose shapes the caller has checked.
std::unique_ptr<Group> host_group(const cluster::Communicator& ranks, const std::string& label);

// Gives a host group the device's tensors.
std::unique_ptr<Group> staged_group(std::unique_ptr<Group> host, const kernels::Device& device);

}  // namespace longhaul::comm
