#include "data/content_digest.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <system_error>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/progress.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/data/sources.hpp"
#include "longhaul/io/files.hpp"

#include "data/cache_directory.hpp"
#include "data/in_parallel.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSegmentBytes = int64_t{32} << 20U, kReadBytes = int64_t{1} << 18U;
constexpr int64_t kLeastNotedBytes = int64_t{4} << 20U;  // less is read about as fast as a note is
constexpr int64_t kCoarsestClockSeconds = 2;             // of a file system's times

struct Segment {
  const fs::path* file = nullptr;
  int64_t begin = 0, end = 0;
  std::string digest;
};

std::string digest_of(const Segment& segment) {
  const io::File file(*segment.file, io::File::Mode::read);
  std::vector<char> buffer(std::min(kReadBytes, segment.end - segment.begin));
  Hasher hasher;
  for (int64_t offset = segment.begin; offset < segment.end; offset += kReadBytes) {
    cluster::throw_if_stopping();
    const int64_t count = std::min(kReadBytes, segment.end - offset);
    file.read(offset, buffer.data(), count);
    hasher.bytes(buffer.data(), count);
  }
  return hasher.hex();
}

// What the file system says of some files.
struct Stamp {
  std::string digest;
  int64_t bytes = 0;
  bool is_settled = true;  // a change from now on would alter it
};

Stamp stamp_of(const std::vector<fs::path>& files) {
  const std::time_t now = std::time(nullptr);
  Stamp stamp;
  Hasher hasher;
  for (const fs::path& path : files) {
    cluster::throw_if_stopping();
    const io::File file(path, io::File::Mode::read);  // opening makes NFS ask its server
    struct stat status{};
    if (::fstat(file.descriptor(), &status) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot examine " + path.string());
    }
    hasher.field(str(status.st_ino, ' ', status.st_size, ' ', status.st_mtim.tv_sec, ' ', status.st_mtim.tv_nsec, ' ',
                     status.st_ctim.tv_sec, ' ', status.st_ctim.tv_nsec));
    stamp.bytes += status.st_size;
    stamp.is_settled &= status.st_ctim.tv_sec + kCoarsestClockSeconds <= now;
  }
  stamp.digest = hasher.hex();
  return stamp;
}

}  // namespace

std::string content_digest(const std::vector<fs::path>& files, int threads) {
  Hasher hasher;
  std::vector<Segment> segments;
  for (const fs::path& file : files) {
    const int64_t size = io::File(file, io::File::Mode::read).size();
    hasher.field(std::to_string(size));
    for (int64_t begin = 0; begin < size; begin += kSegmentBytes) {
      segments.push_back({.file = &file, .begin = begin, .end = std::min(size, begin + kSegmentBytes)});
    }
  }
  log::Progress progress("data: taking the digest of the files", log::Progress::kBytes, bytes_of(files));
  in_parallel(segments.size(), threads, [&](size_t at) {
    segments[at].digest = digest_of(segments[at]);
    progress.add(segments[at].end - segments[at].begin);
    return true;
  });
  for (const Segment& segment : segments) hasher.field(segment.digest);
  return hasher.hex();
}

std::string noted_content_digest(const std::vector<fs::path>& files, int threads, const fs::path& directory) {
  const Stamp stamp = stamp_of(files);
  if (stamp.bytes < kLeastNotedBytes) return content_digest(files, threads);
  Hasher name;
  for (const fs::path& file : files) name.field(fs::absolute(file).native());
  const fs::path note_file = directory / str(kDigestPrefix, name.field(std::to_string(::geteuid())).hex());
  if (const Json note = read_note(note_file); note.value("stamp", Json()) == stamp.digest) {
    mark_used(note_file);
    if (const Json digest = note.value("digest", Json()); digest.is_string()) return digest;
  }
  const std::string digest = content_digest(files, threads);
  if (stamp.is_settled) write_note(note_file, {{"stamp", stamp.digest}, {"digest", digest}});
  return digest;
}

}  // namespace longhaul::data
