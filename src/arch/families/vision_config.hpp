#pragma once

#include <string>
#include <vector>

#include "arch/families/family.hpp"

namespace longhaul::families {

// The section vision_config of a config.json, with its family's defaults.
class VisionConfig {
 public:
  VisionConfig(const Fields& outer, const char* defaults);
  VisionConfig(const VisionConfig&) = delete;
  VisionConfig& operator=(const VisionConfig&) = delete;
  ~VisionConfig() = default;

  const Fields& fields() const { return fields_; }

  int64_t count(const char* field) const;  // of blocks, heads, or pixels along a side

  // A tower with its width, heads, size of patches and activation.
  TowerSpec begin_tower(const char* heads_field, const char* channels_field) const;

 private:
  Json json_;
  Fields fields_;
};

// A token id of the outer config.
int32_t picture_token(const Fields& outer, const char* field, int64_t fallback, const ModelSpec& model);

}  // namespace longhaul::families
