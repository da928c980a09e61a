#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "data/records/fields.hpp"

// Which pictures a record names or holds, and where they stand. No file is opened here.
namespace longhaul::data::records {

// A part of a message's content. Without a picture of its own, it takes the next of the record's `images`.
struct PicturePart {
  int32_t message = 0;
  size_t at = 0;  // among the bytes of the content
  std::optional<GivenPicture> own;
};

bool is_picture_part(const Json& part);
std::optional<GivenPicture> picture_of_part(const Json& part);

// The field `images` or `image`. A URL refuses the whole dataset.
std::vector<GivenPicture> listed_pictures(const Json& record);

// Refuses the whole dataset if the record has a picture, whatever else is wrong with it.
void refuse_pictures(const Json& record, std::string_view why);

// Gives the chat its pictures: those of its parts, and the record's in place of empty parts or else of <image> tags.
void place_pictures(const Json& record, std::vector<PicturePart> parts, Chat& chat);

}  // namespace longhaul::data::records
