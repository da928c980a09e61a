#include "data/pictures/decode.hpp"

// The order matters: jpeglib.h needs FILE, and jerror.h numbers its messages by the version that jpeglib.h gives.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on
#include <png.h>
#include <webp/demux.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <functional>
#include <memory>
#include <new>

#include "data/pictures/header.hpp"

namespace longhaul::data::pictures {
namespace {

constexpr int64_t kMostBytes = 8 * kMostPixels + (int64_t{1} << 24U);  // four plain 16-bit channels, and metadata

// libjpeg and libpng leave a failure by longjmp.
class Escape {
 public:
  // While it calls the library, `work` must hold nothing that has a destructor.
  void run(const std::function<void()>& work) {
    if (setjmp(target_) == 0) return work();
    if (lacks_memory) throw std::bad_alloc();
    broken(message.data());
  }

  [[noreturn]] void leave() { std::longjmp(target_, 1); }

  std::array<char, JMSG_LENGTH_MAX> message{};
  bool lacks_memory = false;

 private:
  std::jmp_buf target_{};
};

void check_size(const Image& image, int64_t width, int64_t height) {
  if (image.size != Size{.width = width, .height = height}) broken("its headers give two sizes");
}

class JpegDecoder {
 public:
  JpegDecoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = [](j_common_ptr jpeg, int /*level*/) {
      if (jpeg->err->msg_code == JWRN_JPEG_EOF) on_error(jpeg);  // Pillow passes over other warnings too
    };
    progress_.progress_monitor = [](j_common_ptr jpeg) {
      constexpr int kMostScans = 500;  // encoders write about ten, and each may cost a pass over the whole picture
      if (static_cast<JpegDecoder*>(jpeg->client_data)->jpeg_.input_scan_number <= kMostScans) return;
      jpeg->err->msg_code = JERR_BAD_PROGRESSION;
      on_error(jpeg);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  void decode(const std::string& bytes, Image& image) {
    std::vector<uint8_t> inks(4 * image.size.width);
    escape_.run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
      jpeg_read_header(&jpeg_, TRUE);
      check_size(image, jpeg_.image_width, jpeg_.image_height);
      const bool has_inks = jpeg_.num_components == 4;
      jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
      jpeg_start_decompress(&jpeg_);
      for (int64_t y = 0; y < image.size.height; ++y) {
        uint8_t* row = has_inks ? inks.data() : image.row(y);
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (has_inks) mix_inks(inks, image.row(y));
      }
    });
  }

 private:
  static void on_error(j_common_ptr jpeg) {
    Escape& escape = static_cast<JpegDecoder*>(jpeg->client_data)->escape_;
    escape.lacks_memory = jpeg->err->msg_code == JERR_OUT_OF_MEMORY;
    jpeg->err->format_message(jpeg, escape.message.data());
    escape.leave();
  }

  // As Adobe stores them, 255 is no ink.
  static void mix_inks(const std::vector<uint8_t>& inks, uint8_t* out) {
    for (size_t at = 0; at < inks.size(); at += 4) {
      for (size_t ink = 0; ink < 3; ++ink) *out++ = static_cast<uint8_t>((inks[at + ink] * inks[at + 3] + 127) / 255);
    }
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  Escape escape_;
};

class PngDecoder {
 public:
  PngDecoder() = default;
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  void decode(const std::string& bytes, Image& image) {
    left_ = bytes;
    escape_.run([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, &escape_, on_error, [](png_structp, png_const_charp) {});
      info_ = png_create_info_struct(png_);
      if (info_ == nullptr) throw std::bad_alloc();
      png_set_read_fn(png_, &left_, take);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // all that the pixels do not need
      png_read_info(png_, info_);
      check_size(image, png_get_image_width(png_, info_), png_get_image_height(png_, info_));
      const bool is_deep_grey =
          png_get_color_type(png_, info_) == PNG_COLOR_TYPE_GRAY && png_get_bit_depth(png_, info_) == 16;
      if (!is_deep_grey) {
        png_set_expand(png_);
        png_set_strip_16(png_);
        png_set_strip_alpha(png_);
        png_set_gray_to_rgb(png_);
      }
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      if (png_get_rowbytes(png_, info_) > static_cast<size_t>(3 * image.size.width)) broken("its rows are too wide");
      for (int pass = 0; pass < passes; ++pass) {
        for (int64_t y = 0; y < image.size.height; ++y) png_read_row(png_, image.row(y), nullptr);
      }
      if (is_deep_grey) clip_deep_grey(image);
    });
  }

 private:
  static void on_error(png_structp png, png_const_charp text) {
    Escape& escape = *static_cast<Escape*>(png_get_error_ptr(png));
    const std::string_view message = text;
    escape.lacks_memory = message.find("memory") != std::string_view::npos;
    message.copy(escape.message.data(), escape.message.size() - 1);
    escape.leave();
  }

  static void take(png_structp png, png_bytep out, size_t count) {
    std::string_view& left = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (count > left.size()) png_error(png, "it is cut short");
    left.remove_prefix(left.copy(reinterpret_cast<char*>(out), count));
  }

  // Pillow does not scale these down. Each row holds two bytes a pixel, and is widened in place from its end.
  static void clip_deep_grey(Image& image) {
    for (int64_t y = 0; y < image.size.height; ++y) {
      uint8_t* row = image.row(y);
      for (int64_t x = image.size.width; x-- > 0;) {
        const uint8_t level = row[2 * x] > 0 ? UINT8_MAX : row[2 * x + 1];
        std::fill_n(row + 3 * x, 3, level);
      }
    }
  }

  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  std::string_view left_;
  Escape escape_;
};

// The decoder of animations reads still pictures too.
void decode_webp(const std::string& bytes, Image& image) {
  const WebPData data{.bytes = reinterpret_cast<const uint8_t*>(bytes.data()), .size = bytes.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                             WebPAnimDecoderDelete);
  WebPAnimInfo info{};
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &info) == 0) broken("it is damaged or cut short");
  check_size(image, info.canvas_width, info.canvas_height);
  uint8_t* rgba = nullptr;
  int time = 0;
  if (WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) == 0) broken("it is damaged or cut short");
  for (int64_t at = 0; at < image.size.pixels(); ++at) std::copy_n(rgba + 4 * at, 3, image.levels.data() + 3 * at);
}

Image turned_upright(const Image& stored, const Header& header) {
  const int turn = header.orientation;
  const bool from_right = turn == 2 || turn == 3 || turn == 7 || turn == 8;
  const bool from_bottom = turn == 3 || turn == 4 || turn == 6 || turn == 7;
  Image upright(header.upright());
  for (int64_t y = 0; y < upright.size.height; ++y) {
    for (int64_t x = 0; x < upright.size.width; ++x) {
      const int64_t column = turn >= 5 ? y : x, row = turn >= 5 ? x : y;
      const uint8_t* line = stored.row(from_bottom ? stored.size.height - 1 - row : row);
      std::copy_n(line + 3 * (from_right ? stored.size.width - 1 - column : column), 3, upright.row(y) + 3 * x);
    }
  }
  return upright;
}

}  // namespace

Image decode(const Stored& stored) {
  const Header header = read_header(stored);
  const std::string bytes = stored.read(0, kMostBytes);
  Image image(header.size);
  if (header.codec == Codec::jpeg) JpegDecoder().decode(bytes, image);
  if (header.codec == Codec::png) PngDecoder().decode(bytes, image);
  if (header.codec == Codec::webp) decode_webp(bytes, image);
  if (header.orientation != 1) image = turned_upright(image, header);
  return image;
}

}  // namespace longhaul::data::pictures
