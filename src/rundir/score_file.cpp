#include "longhaul/rundir/score_file.hpp"

#include <bit>
#include <cstring>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/io/files.hpp"

#include "base/format_version.hpp"
#include "base/json.hpp"

// A line of JSON, and then the values as little-endian float64.
namespace longhaul::rundir {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kFormatVersion = 1;

std::string_view bytes_of(const std::vector<double>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)};
}

std::string digest_of(const StoredScores& scores) {
  return Hasher()
      .field(scores.model)
      .field(scores.compute_dtype)
      .field(scores.data)
      .field(bytes_of(scores.values))
      .hex();
}

std::optional<StoredScores> parse(const std::filesystem::path& file, std::string_view content) try {
  const size_t end = content.find('\n');
  if (end == std::string_view::npos) return std::nullopt;
  const Json header = json_from(content.substr(0, end));
  refuse_newer_format(file.string(), header.at("format_version").get<int64_t>(), kFormatVersion);
  const std::string_view bytes = content.substr(end + 1);
  if (bytes.empty() || bytes.size() % sizeof(double) != 0) return std::nullopt;
  StoredScores scores{.model = header.at("model"),
                      .compute_dtype = header.at("compute_dtype"),
                      .data = header.at("data"),
                      .values = std::vector<double>(bytes.size() / sizeof(double))};
  std::memcpy(scores.values.data(), bytes.data(), bytes.size());
  if (header.at("digest") != digest_of(scores)) return std::nullopt;
  return scores;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace

std::optional<StoredScores> read_scores(const std::filesystem::path& file) {
  if (!std::filesystem::exists(file)) return std::nullopt;
  std::optional<StoredScores> scores = parse(file, io::read_file(file));
  if (!scores) log::warn(file.string(), " is damaged, so its scores are not used");
  return scores;
}

void write_scores(const std::filesystem::path& file, const StoredScores& scores) {
  const Json header{{"format_version", kFormatVersion},
                    {"model", scores.model},
                    {"compute_dtype", scores.compute_dtype},
                    {"data", scores.data},
                    {"digest", digest_of(scores)}};
  io::write_file_atomically(file, (header.dump() + '\n').append(bytes_of(scores.values)));
}

}  // namespace longhaul::rundir
