#include "longhaul/plan/warnings.hpp"

#include <algorithm>

#include "longhaul/base/text.hpp"

namespace longhaul {

std::vector<std::string> warnings_of(const Workload& work, const Layout& layout) {
  std::vector<std::string> warnings;
  const int64_t longest = std::max(work.rows.longest, work.longest_validation_row);
  if (std::min(longest, max_length_of(work.run, work.model)) > work.model.max_positions) {
    warnings.push_back(str("max_length is past the model's limit of ", work.model.max_positions,
                           " positions; see the key rope_scaling"));
  }
  if (work.frozen && std::min(longest, max_length_of(work.run, work.model)) > work.frozen->model.max_positions) {
    warnings.push_back(str("max_length is past the ", work.frozen->role, "'s limit of ",
                           work.frozen->model.max_positions, " positions"));
  }
  const int data_ranks = layout.mesh.size(Axis::data);
  if (data_ranks > work.global_batch && gives_sizes(work.run) && !work.evaluates_only) {
    warnings.push_back(str("a step has ", counted(work.global_batch, "row"), " for ", counted(data_ranks, "data rank"),
                           ", so some get none; remove the layout's sizes to have them chosen"));
  }
  return warnings;
}

}  // namespace longhaul
