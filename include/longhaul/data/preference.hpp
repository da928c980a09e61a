#pragma once

#include <vector>

#include "longhaul/data/record.hpp"
#include "longhaul/data/record_encoder.hpp"

// Records that say which answers are better. docs/preferences.md has their forms.
namespace longhaul::data {

// Such a record, as ordinary ones.
struct Preference {
  std::vector<RawRecord> sides;   // the chosen and the rejected, or one rated example
  bool desirable = true;          // of a rated example
  bool has_given_prompt = false;  // the form trains no answer that both sides hold, whatever `loss_scale` says
};

// A rated example is taken only if `takes_ratings`. Throws as parse_record does.
Preference split_preference(const RawRecord& raw, bool takes_ratings);

// One sample of a pair, or under `rates` (KTO) one sample for each side. Throws as parse_record does.
EncodedRecord encode_preference(const RawRecord& raw, const RecordEncoder& encoder, bool rates);

}  // namespace longhaul::data
