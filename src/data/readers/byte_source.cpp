#include "data/readers/byte_source.hpp"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <locale>
#include <optional>
#include <string_view>
#include <utility>

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"

namespace longhaul::data {
namespace {

using namespace std::string_view_literals;
using Source = std::unique_ptr<ByteSource>;

class FileSource : public ByteSource {
 public:
  FileSource(const std::filesystem::path& file, OnRead on_read)
      : name_(file.string()), in_(file, std::ios::binary), on_read_(std::move(on_read)) {
    if (!in_) refuse_file(errno, "cannot read ", name_, ": ", std::strerror(errno));
  }

  void read(std::string& piece) override {
    piece.resize(kPieceBytes);
    in_.read(piece.data(), kPieceBytes);
    if (in_.bad()) fail("cannot read ", name_, ": ", std::strerror(errno));
    piece.resize(in_.gcount());
    on_read_(in_.gcount());
  }

  bool seek(int64_t offset) override {
    in_.clear();
    in_.seekg(offset);
    return true;
  }

 private:
  std::string name_;
  std::ifstream in_;
  OnRead on_read_;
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

// Keeps the byte-order mark. Half a surrogate pair becomes invalid UTF-8, and so costs its record alone.
class FromUtf16 : public ByteSource {
 public:
  FromUtf16(Source wide, std::string name, std::endian order)
      : wide_(std::move(wide)), name_(std::move(name)), order_(order) {}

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
  using Converter = std::codecvt<char16_t, char8_t, std::mbstate_t>;
  static constexpr size_t kMostBytesOfUnit = 3;

  // Returns the number of bytes that make whole characters.
  size_t convert(std::string& out) const {
    std::u16string units(pending_.size() / 2, u'\0');
    std::memcpy(units.data(), pending_.data(), 2 * units.size());
    if (order_ != std::endian::native) {
      for (char16_t& unit : units) unit = std::rotl<uint16_t>(unit, 8);
    }
    std::u8string text(kMostBytesOfUnit * units.size(), u8'\0');
    const char16_t *from = units.data(), *const end = from + units.size();
    char8_t* to = text.data();
    const auto& converter = std::use_facet<Converter>(std::locale::classic());
    for (std::mbstate_t state{};
         converter.out(state, from, end, from, to, text.data() + text.size(), to) == Converter::error; ++from) {
      to = std::fill_n(to, kMostBytesOfUnit, char8_t{0xFF});
    }
    out.assign(text.data(), to);
    return 2 * (from - units.data());
  }

  Source wide_;
  std::string name_, pending_;
  std::endian order_;
};

// By the byte-order mark, or else by the zero halves of the first two letters.
std::optional<std::endian> utf16_order(std::string_view start) {
  if (start.starts_with("\xFF\xFE")) return std::endian::little;
  if (start.starts_with("\xFE\xFF")) return std::endian::big;
  const size_t zero = start.find('\0');
  if (zero > 1 || start.find('\0', zero + 1) != zero + 2) return std::nullopt;
  return zero == 1 ? std::endian::little : std::endian::big;
}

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

Source file_source(const std::filesystem::path& file, const OnRead& on_read) {
  return std::make_unique<FileSource>(file, on_read);
}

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
  const std::optional<std::endian> order = utf16_order(start);
  if (!order) return source;
  return std::make_unique<FromUtf16>(std::move(source), name, *order);
}

}  // namespace longhaul::data
