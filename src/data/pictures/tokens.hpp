#pragma once

#include <span>

#include "longhaul/data/sample.hpp"
#include "longhaul/text/chat_encoder.hpp"

#include "data/pictures/reader.hpp"

// Pictures among a sample's tokens. Their tokens are never targets.
namespace longhaul::data::pictures {

// Tells a chat template's reader how this tokenizer spells a picture, if it does.
void add_picture_tokens(const PictureFormat& format, const text::Tokenizer& tokenizer, text::SpecialTokens& special);

// The sample has one token for each of the first pictures, as a template writes it. Each becomes what the model's
// processor makes of it.
Sample expand(const Sample& sample, std::span<const Examined> pictures, const PictureFormat& format,
              const text::Tokenizer& tokenizer);

// For a sample that has its pictures' tokens in full. Throws BadRecord unless they are exactly those of these pictures.
void locate(Sample& sample, std::span<const Examined> pictures, const PictureFormat& format);

// The nearest place to cut a sample, at or before `at` or else at or after it, that is not within a picture.
int64_t cut_before(const Sample& sample, int64_t at);
int64_t cut_after(const Sample& sample, int64_t at);

}  // namespace longhaul::data::pictures
