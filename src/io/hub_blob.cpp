#include "io/hub_blob.hpp"

#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iomanip>
#include <iostream>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/progress.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/io/files.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;

// A bar on a terminal, and a line now and then elsewhere.
class DownloadProgress {
 public:
  DownloadProgress(const HubFile& file, int64_t start)
      : start_(start),
        size_(file.size),
        furthest_(start),
        lines_("  " + file.name, log::Progress::kBytes, file.size - start) {}
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;
  ~DownloadProgress() {
    if (on_terminal_) std::cerr << "\033[K";
  }

  void show(int64_t done) {
    constexpr int64_t width = 24;
    const double now = watch_.seconds();
    if (!on_terminal_ && done > furthest_) lines_.add(done - std::exchange(furthest_, done));
    if (!on_terminal_ || now < next_drawing_) return;
    next_drawing_ = now + 0.1;
    start_ = std::min(start_, done - 1);
    const double rate = static_cast<double>(done - start_) / std::max(now, 0.1);
    const int64_t filled = width * done / size_;
    // The cursor rests at the start of the line, where any message overwrites the bar.
    std::cerr << str("  [", std::string(filled, '#'), std::string(width - filled, '-'), "] ", 100 * done / size_, "%  ",
                     format_bytes(rate), "/s  ", format_duration((size_ - done) / rate), " left\033[K\r");
  }

 private:
  int64_t start_, size_, furthest_;
  log::Progress lines_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  Stopwatch watch_;
  double next_drawing_ = 0;
};

std::string digest_of(const File& content, const HubFile& file) {
  const bool git = file.digest.size() == 40;
  const int64_t size = content.size();
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestInit_ex(context.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail("OpenSSL cannot compute the digest of ", file.name);
  }
  std::string chunk = git ? str("blob ", size, '\0') : "";
  EVP_DigestUpdate(context.get(), chunk.data(), chunk.size());
  for (int64_t offset = 0; offset < size; offset += std::ssize(chunk)) {
    chunk.resize(std::min<int64_t>(size - offset, 1 << 20));
    content.read(offset, chunk.data(), std::ssize(chunk));
    EVP_DigestUpdate(context.get(), chunk.data(), chunk.size());
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal_ex(context.get(), digest.data(), &length);
  std::string hex;
  for (unsigned index = 0; index < length; ++index)
    hex += str(std::hex, std::setfill('0'), std::setw(2), +digest[index]);
  return hex;
}

// Held until the file closes. False on a file system without locks.
bool lock(const File& file, const std::string& name) {
  if (flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) return false;
  log::info("waiting for another download of ", name);
  return flock(file.descriptor(), LOCK_EX) == 0;
}

void download_rest(HubClient& hub, const std::string& path, const HubFile& file, const File& content) {
  const int64_t start = content.size();
  if (start >= file.size) return;
  log::info(start > 0 ? "resuming " : "downloading ", file.name, " (", format_bytes(file.size - start), ")");
  DownloadProgress progress(file, start);
  hub.get(path, start, [&](int64_t offset, std::string_view bytes) {
    const int64_t end = offset + std::ssize(bytes);
    if (end > file.size) fail("the hub sends more of ", file.name, " than the ", file.size, " bytes that it listed");
    content.write(offset, bytes.data(), std::ssize(bytes));
    if (end > offset) progress.show(end);
  });
}

void download_checked(HubClient& hub, const std::string& path, const HubFile& file, const fs::path& partial) {
  File content(partial, File::Mode::update);
  for (int attempt = 0; attempt < 2; ++attempt) {  // the first may build on damaged bytes from an earlier fetch
    download_rest(hub, path, file, content);
    if (content.size() == file.size && digest_of(content, file) == file.digest) return content.finish();
    content.resize(0);
  }
  fs::remove(partial);
  fail(file.name, " arrived twice with the wrong size or checksum; a proxy or mirror may be altering it");
}

}  // namespace

void download_blob(HubClient& hub, const std::string& path, const HubFile& file, const fs::path& repository) {
  const fs::path blob = repository / "blobs" / file.digest;
  const auto is_there = [&] { return fs::exists(blob) && static_cast<int64_t>(fs::file_size(blob)) == file.size; };
  if (is_there()) return;

  // The lock that huggingface_hub takes too.
  const fs::path locks = repository.parent_path() / ".locks" / repository.filename();
  fs::create_directories(locks);
  fs::create_directories(blob.parent_path());
  const File lock_file(locks / (file.digest + ".lock"), File::Mode::update);
  const bool locked = lock(lock_file, file.name);
  if (is_there()) return;

  // Without the lock, only a name of our own is safe, and no later fetch can resume it.
  const fs::path partial = locked ? fs::path(blob.string() + ".incomplete") : temporary_beside(blob);
  try {
    download_checked(hub, path, file, partial);
  } catch (...) {
    if (std::error_code ignored; !locked) fs::remove(partial, ignored);
    throw;
  }
  publish(partial, blob);
}

}  // namespace longhaul::io
