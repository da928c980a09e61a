#pragma once

#include <functional>
#include <vector>

#include "longhaul/plan/row.hpp"

namespace longhaul {

// For each document of the row, whether it or the other of its pair has such a picture. `holder` counts the documents.
std::vector<bool> documents_with(const Row& row, const std::function<bool(const Picture&, size_t holder)>& is_broken);

// Those documents lose their targets and their pictures. A pair would still count in the loss, so it goes altogether.
Row masked(const Row& row, const std::vector<bool>& documents);

}  // namespace longhaul
