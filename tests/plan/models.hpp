#pragma once

#include "longhaul/config/model_config.hpp"

namespace longhaul::test {

inline ModelConfig eight_billion() {
  ModelConfig model{"llama", 128256, 4096, 14336, 32, 32, 8, 128};
  model.windows.resize(model.layers);
  return model;
}

}  // namespace longhaul::test
