#include "data/readers/byte_source.hpp"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <string_view>
#include <utility>

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"
#include "base/utf8.hpp"

namespace longhaul::data {
namespace {

using namespace std::string_view_literals;
using Source = std::unique_ptr<ByteSource>;

class FileSource : public ByteSource {
 public:
  explicit FileSource(const std::filesystem::path& file) : name_(file.string()), in_(file, std::ios::binary) {
    if (!in_) refuse_file(errno, "cannot read ", name_, ": ", std::strerror(errno));
  }

  void read(std::string& piece) override {
    piece.resize(kPieceBytes);
    in_.read(piece.data(), kPieceBytes);
    if (in_.bad()) fail("cannot read ", name_, ": ", std::strerror(errno));
    piece.resize(in_.gcount());
  }

  bool seek(int64_t offset) override {
    in_.clear();
    in_.seekg(offset);
    return true;
  }

 private:
  std::string name_;
  std::ifstream in_;
};

// Some bytes, and then those of another source, if there is one.
class Prefixed : public ByteSource {
 public:
  Prefixed(std::string first, Source rest) : first_(std::move(first)), rest_(std::move(rest)) {}

  void read(std::string& piece) override {
    piece = std::exchange(first_, {});
    if (piece.empty() && rest_) rest_->read(piece);
  }

  bool seek(int64_t offset) override { return first_.empty() && rest_ && rest_->seek(offset); }

 private:
  std::string first_;
  Source rest_;
};

// Several packed streams may follow one another, as cat, pigz and pzstd leave them.
class Unpacker : public ByteSource {
 public:
  Unpacker(Source packed, std::string name) : packed_(std::move(packed)), name_(std::move(name)) {}

  void read(std::string& piece) final {
    piece.resize(kPieceBytes);
    size_t filled = 0;
    while (filled < piece.size()) {
      if (unread_.empty()) {
        packed_->read(input_);
        unread_ = input_;
      }
      if (unread_.empty() && between_streams_) break;
      const bool starved = unread_.empty();
      const Progress progress = unpack(unread_, piece.data() + filled, piece.size() - filled, between_streams_);
      unread_.remove_prefix(progress.taken);
      filled += progress.given;
      between_streams_ = progress.stream_ended;
      if (starved && progress.given == 0 && !between_streams_) stop("it ends early, and may have been cut short");
    }
    piece.resize(filled);
  }

 protected:
  struct Progress {
    size_t taken = 0, given = 0;
    bool stream_ended = false;
  };

  virtual Progress unpack(std::string_view in, char* out, size_t room, bool at_start) = 0;

  [[noreturn]] void stop(std::string_view why) const { refuse("cannot unpack ", name_, ": ", why); }

 private:
  Source packed_;
  std::string name_, input_;
  std::string_view unread_;
  bool between_streams_ = true;
};

class Gunzip : public Unpacker {
 public:
  Gunzip(Source packed, std::string name) : Unpacker(std::move(packed), std::move(name)) {
    constexpr int kGzipWrapper = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
  }
  Gunzip(const Gunzip&) = delete;
  Gunzip& operator=(const Gunzip&) = delete;
  ~Gunzip() override { inflateEnd(&stream_); }

 private:
  Progress unpack(std::string_view in, char* out, size_t room, bool at_start) override {
    if (at_start && in.starts_with('\0')) return {1, 0, true};  // padding to a block's end
    if (at_start) inflateReset(&stream_);
    const size_t offered = std::min(in.size(), kPieceBytes);
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(in.data()));
    stream_.avail_in = static_cast<uInt>(offered);
    stream_.next_out = reinterpret_cast<Bytef*>(out);
    stream_.avail_out = static_cast<uInt>(room);
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      stop(str("the gzip data is damaged (", stream_.msg != nullptr ? stream_.msg : zError(status), ')'));
    }
    return {offered - stream_.avail_in, room - stream_.avail_out, status == Z_STREAM_END};
  }

  z_stream stream_{};
};

class Unzstd : public Unpacker {
 public:
  Unzstd(Source packed, std::string name) : Unpacker(std::move(packed), std::move(name)) {
    constexpr int kLongWindowLog = 31;  // large corpora are packed with --long=31
    if (!context_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, kLongWindowLog);
  }

 private:
  Progress unpack(std::string_view in, char* out, size_t room, bool /*at_start*/) override {
    ZSTD_inBuffer input{in.data(), in.size(), 0};
    ZSTD_outBuffer output{out, room, 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &output, &input);
    if (ZSTD_isError(status) != 0) stop(str("the zstd data is damaged (", ZSTD_getErrorName(status), ')'));
    return {input.pos, output.pos, status == 0};
  }

  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

// Half a surrogate pair becomes invalid UTF-8, and so costs its record alone.
class FromUtf16 : public ByteSource {
 public:
  FromUtf16(Source wide, std::string name, bool big_endian)
      : wide_(std::move(wide)), name_(std::move(name)), high_byte_(big_endian ? 0 : 1) {}

  void read(std::string& piece) override {
    piece.clear();
    for (std::string more; piece.empty();) {
      wide_->read(more);
      if (more.empty() && pending_.empty()) return;
      if (more.empty()) refuse(name_, " is UTF-16 and ends inside a character; it may have been cut short");
      pending_ += more;
      pending_.erase(0, convert(piece));
    }
  }

 private:
  char32_t unit(size_t at) const {
    const auto byte = [&](size_t index) { return static_cast<char32_t>(static_cast<unsigned char>(pending_[index])); };
    return byte(at + high_byte_) << 8U | byte(at + 1 - high_byte_);
  }

  // Returns the number of bytes that make whole characters.
  size_t convert(std::string& out) const {
    size_t at = 0;
    for (; at + 2 <= pending_.size(); at += 2) {
      char32_t code = unit(at);
      if (code >= 0xD800 && code < 0xDC00) {
        if (at + 4 > pending_.size()) break;
        if (const char32_t low = unit(at + 2); low >= 0xDC00 && low < 0xE000) {
          code = 0x10000 + ((code - 0xD800) << 10U) + (low - 0xDC00);
          at += 2;
        }
      }
      out += to_utf8(code);
    }
    return at;
  }

  Source wide_;
  std::string name_, pending_;
  size_t high_byte_;
};

// The first bytes, which the source will give again.
std::string peek_at(Source& source) {
  std::string first;
  source->read(first);
  std::string start = first.substr(0, 4);
  source = std::make_unique<Prefixed>(std::move(first), std::move(source));
  return start;
}

bool is_zstd(std::string_view start) {
  const bool skippable_frame = start.size() == 4 && (start[0] & 0xF0) == 0x50 && start.substr(1) == "\x2A\x4D\x18";
  return start == "\x28\xB5\x2F\xFD" || skippable_frame;
}

}  // namespace

Source file_source(const std::filesystem::path& file) { return std::make_unique<FileSource>(file); }

Source memory_source(std::string content) { return std::make_unique<Prefixed>(std::move(content), nullptr); }

Source decoded(Source source, const std::string& name) {
  std::string start = peek_at(source);
  if (start.starts_with("\x1F\x8B")) {
    source = std::make_unique<Gunzip>(std::move(source), name);
    start = peek_at(source);
  } else if (is_zstd(start)) {
    source = std::make_unique<Unzstd>(std::move(source), name);
    start = peek_at(source);
  }
  if (start == "\xFF\xFE\0\0"sv || start == "\0\0\xFE\xFF"sv) {
    refuse(name, " is UTF-32; convert it with iconv -f UTF-32 -t UTF-8");
  }
  // Without a byte-order mark, UTF-16 shows in the zero halves of its first letters.
  std::string zeros = start;
  for (char& byte : zeros) byte = byte == '\0' ? '0' : 'x';
  const bool big_endian = start.starts_with("\xFE\xFF") || zeros == "0x0x";
  if (!big_endian && !start.starts_with("\xFF\xFE") && zeros != "x0x0") return source;
  return std::make_unique<FromUtf16>(std::move(source), name, big_endian);
}

}  // namespace longhaul::data
