#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/readers/raw_row.hpp"

namespace arrow {
class RecordBatch;
}

namespace longhaul::data {

// Copies row `at` out of a batch, which a shuffle buffer could not afford to keep. A column with an empty name is left
// out. `file` and `row` are for refusals. A build without Arrow lacks it.
std::shared_ptr<const RawRow> copy_arrow_row(const arrow::RecordBatch& batch, const std::vector<std::string>& names,
                                             int64_t at, const std::string& file, int64_t row);

}  // namespace longhaul::data
