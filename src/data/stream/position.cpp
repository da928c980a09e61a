#include "data/stream/position.hpp"

#include <utility>

#include "longhaul/base/error.hpp"

#include "base/format_version.hpp"
#include "base/json.hpp"

namespace longhaul::data::stream {
namespace {

// Raise it too with any change to mixing, shuffling or windows that gives the same position other rows.
constexpr int64_t kPositionVersion = 1;

Position from_json(const Json& json) {
  refuse_newer_format("the checkpoint's stream_position", json.at("format_version").get<int64_t>(), kPositionVersion);
  MixerPosition mixer{json.at("records")};
  for (const Json& lane : json.at("lanes")) {
    mixer.lanes.push_back({lane.at(0), lane.at(1), {lane.at(2), lane.at(3)}, lane.at(4), lane.at(5)});
    if (lane.size() > 6) mixer.lanes.back().given = lane.at(6);
  }
  const ShufflePosition window{std::make_shared<MixerPosition>(std::move(mixer)), json.at("given")};
  return {json.at("recipe").get<std::string>(),
          {window, json.at("skipped_tokens"), json.at("rows_given")},
          json.at("stop_tokens").get<std::set<int32_t>>(),
          json.at("has_chats"),
          json.at("share"),
          json.value("pictures", uint64_t{0})};
}

}  // namespace

std::string to_text(const Position& position) {
  const RowPosition& rows = position.rows;
  Json lanes = Json::array();
  for (const LanePosition& lane : rows.window.refill_from->lanes) {
    lanes.push_back({lane.source, lane.file, lane.at.offset, lane.at.line, lane.taken, lane.bytes});
    if (lane.given > 0) lanes.back().push_back(lane.given);
  }
  return Json{{"format_version", kPositionVersion},
              {"recipe", position.recipe},
              {"records", rows.window.refill_from->records},
              {"lanes", lanes},
              {"given", rows.window.given},
              {"skipped_tokens", rows.skipped_tokens},
              {"rows_given", rows.rows_given},
              {"stop_tokens", position.stop_tokens},
              {"has_chats", position.has_chats},
              {"share", position.share},
              {"pictures", position.pictures}}
      .dump();
}

Position parse_position(const std::string& text) {
  try {
    return text.empty() ? Position() : from_json(Json::parse(text));
  } catch (const Json::exception& error) {
    refuse("the checkpoint's stream_position cannot be read: ", error.what());
  }
}

}  // namespace longhaul::data::stream
