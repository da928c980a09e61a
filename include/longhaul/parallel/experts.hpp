#pragma once

#include <vector>

#include "longhaul/comm/group.hpp"
#include "longhaul/nn/experts_core.hpp"

namespace longhaul::parallel {

using at::Tensor;

// Expert parallelism: an all-to-all of uneven parts. Each run of rows is a message of its own and lands among its
// expert's, so nothing is sorted at the receiving end.
class ExpertRanks final : public nn::ExpertsCore {
 public:
  // `sequence` are the groups, each of any size, that together share this rank's documents.
  ExpertRanks(comm::Group& experts, std::vector<comm::Group*> sequence, const kernels::Device& device);

  ExpertRank place() const override { return {.rank = experts_.rank(), .size = experts_.size()}; }
  std::vector<int64_t> share_counts(const Tensor& own) const override;
  nn::TileRows to_experts(const ExpertTile& tile, std::vector<Tensor> rows) const override;
  nn::TileRows from_experts(const ExpertTile& tile, std::vector<Tensor> rows) const override;
  void sum_over_sequence(const Tensor& values) const override;

 private:
  nn::TileRows trade(std::vector<Tensor> rows, const std::vector<RowRun>& sent, const std::vector<RowRun>& received,
                     int64_t arriving) const;

  comm::Group& experts_;
  std::vector<comm::Group*> sequence_;
  const kernels::Device& device_;
};

}  // namespace longhaul::parallel
