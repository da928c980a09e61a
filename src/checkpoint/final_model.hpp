#pragma once

#include <filesystem>
#include <optional>
#include <string>

// An exported model in its place: whether it is whole, and how another comes to take that place.
namespace longhaul::checkpoint {

// "lacks tokenizer.json"; nothing if it is whole. `source` has the tokenizer files that it was given, and may be
// missing. A file that the user has edited is no flaw.
std::optional<std::string> flaw_of_model(const std::filesystem::path& model, const std::filesystem::path& source);

// Publishes `temporary` as `to` and destroys nothing. If `to` is the same model, it gets the files that it lacks.
// Anything else there moves, whole, to a superseded-DATE-TIME/ beside it.
void publish_model(const std::filesystem::path& temporary, const std::filesystem::path& to);

}  // namespace longhaul::checkpoint
