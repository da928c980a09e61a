#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "longhaul/data/sample.hpp"
#include "longhaul/data/tally.hpp"
#include "longhaul/io/hdf5.hpp"
#include "longhaul/plan/lengths.hpp"
#include "longhaul/plan/packing.hpp"
#include "longhaul/plan/row.hpp"

// The packed rows of a dataset as one HDF5 file. docs/data.md describes the format.
namespace longhaul::data {

constexpr int64_t kRowFileVersion = 2;
constexpr int64_t kPlainRowFileVersion = 1;  // of a file with neither pairs nor pictures

// A line of the index. A row ends where the next entry begins; the entry after the last row only marks that end.
struct RowEntry {
  int64_t first_token = 0, first_document = 0, targets = 0, squared_lengths = 0, digest = 0;
};

// A line of the second index, which only files with pairs or pictures have.
struct RowDetails {
  static constexpr std::array kSizes{&RowSize::pairs,           &RowSize::chosen_targets, &RowSize::second_tokens,
                                     &RowSize::squared_seconds, &RowSize::shared_tokens,  &RowSize::squared_shared,
                                     &RowSize::patches,         &RowSize::squared_patches};

  int64_t first_picture_byte = 0;
  std::array<int64_t, kSizes.size()> sizes{};
};

// `details` may be null.
RowSize size_in_index(const RowEntry& entry, const RowEntry& next, const RowDetails* details);

// How long the stored arrays are.
struct RowCounts {
  int64_t rows = 0, documents = 0, tokens = 0;
  int64_t weights = 0;  // as many as tokens, or none
  int64_t details = 0;  // rows + 1, or none
  int64_t pairs = 0;    // half as many as documents, or none
  int64_t picture_bytes = 0;
};

// What is stored beside the rows.
struct RowNotes {
  std::string summary, chat_template;
  std::vector<int32_t> stop_tokens;
  int64_t samples = 0, packing_length = 0;  // these three are optional in a file
  Loss worst_loss;
  std::string picture_list;           // of the files that the pictures came from; optional
  std::vector<int64_t> section_ends;  // these two are those of Sections, and optional
  std::string joint_fingerprint;
};

// Rows have no weights where all are 1.
void drop_unit_weights(Row& row);

Row assemble_row(const std::vector<Sample>& samples, std::span<const Piece> pieces);

// The one that their file would have.
std::string fingerprint_of(const std::vector<Sample>& samples, const Packing& packing);

// Writes and syncs the file in place.
void write_row_file(const std::filesystem::path& file, const std::vector<Sample>& samples, const Packing& packing,
                    const RowNotes& notes);

// Const methods may run on many threads at once.
class RowFile {
 public:
  // Reads the structure only. A newer format is an InputError, and damage any other exception.
  explicit RowFile(const std::filesystem::path& file);

  const std::filesystem::path& path() const { return path_; }
  const RowCounts& counts() const { return counts_; }
  const RowNotes& notes() const { return notes_; }
  PackedSize size() const {
    return {.samples = notes_.samples, .rows = counts_.rows, .packing_length = notes_.packing_length};
  }
  const std::string& fingerprint() const { return fingerprint_; }

  // Reads everything, and throws if a digest does not match.
  void verify(int threads = 1) const;

  void read_index(RowEntry* out) const;  // counts().rows + 1 entries
  void read_arrays(int32_t* tokens, int32_t* labels, int32_t* document_lengths, float* weights) const;
  void read_details(RowDetails* out) const;  // counts().details entries
  void read_pairs_and_pictures(Pair* pairs, char* picture_bytes) const;

  // `index` is what read_index gave. Throws if the row does not match its digest.
  Row read(const RowEntry* index, int64_t at) const;

 private:
  struct Extras {
    io::Hdf5Dataset details, pairs, pictures;
  };

  RowFile(const std::filesystem::path& file, const io::Hdf5Reader& reader);

  std::filesystem::path path_;
  std::string fingerprint_;
  RowNotes notes_;
  io::Hdf5Dataset index_, tokens_, labels_, document_lengths_, weights_;
  RowCounts counts_;
  std::optional<Extras> extras_;  // from format 2
};

}  // namespace longhaul::data
