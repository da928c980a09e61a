#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "longhaul/config/run_config.hpp"

namespace longhaul::generate {

// What is not given comes from the model's generation_config.json.
struct Request {
  std::string prompt;
  int64_t max_new_tokens = 0;
  double temperature = 0;
  std::optional<int64_t> top_k;
  std::optional<double> top_p, repetition_penalty;
  std::vector<std::string> images;  // paths
};

// Loads the config's model and writes its reply as it is made. False if max_new_tokens cut it short.
bool write_reply(const RunConfig& config, const Request& request, std::ostream& out);

}  // namespace longhaul::generate
