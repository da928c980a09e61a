#pragma once

#include <vector>

#include "longhaul/comm/group.hpp"

namespace longhaul::parallel {

// The lists end to end, on the device. `counts` gains their lengths.
at::Tensor upload_lists(const kernels::Device& device, const std::vector<std::vector<int64_t>>& lists,
                        std::vector<int64_t>& counts);

// Sends each rank, this one too, its count of rows, and returns those received.
at::Tensor trade_rows(comm::Group& group, const at::Tensor& sent, const std::vector<int64_t>& sent_counts,
                      const std::vector<int64_t>& received_counts);

}  // namespace longhaul::parallel
