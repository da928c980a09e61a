#include "rundir/event_file.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <iomanip>

#include "longhaul/base/text.hpp"
#include "longhaul/rundir/allocations.hpp"

#include "checkpoint/folders.hpp"
#include "rundir/file_names.hpp"
#include "rundir/run_log.hpp"

// An event is a protocol buffer (TensorBoard's event.proto and summary.proto) framed as a TFRecord.
namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view name_prefix = "events.out.tfevents.", name_suffix = ".longhaul";

enum class Field : unsigned {
  event_wall_time = 1,
  event_step = 2,
  event_file_version = 3,
  event_summary = 5,
  event_session_log = 7,
  summary_value = 1,
  value_tag = 1,
  value_simple_value = 2,
  session_status = 1,
};
constexpr int session_start = 1;

template <class Number>
void append_fixed(std::string& out, Number value) {
  static_assert(std::endian::native == std::endian::little);
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

class Message {
 public:
  Message& whole(Field field, uint64_t value) {
    key(field, 0);
    varint(value);
    return *this;
  }

  template <class Real>
  Message& real(Field field, Real value) {
    key(field, sizeof(Real) == 8 ? 1 : 5);
    append_fixed(bytes_, value);
    return *this;
  }

  Message& nested(Field field, std::string_view content) {
    key(field, 2);
    varint(content.size());
    bytes_ += content;
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  void key(Field field, unsigned wire_type) { varint(static_cast<unsigned>(field) << 3U | wire_type); }

  void varint(uint64_t value) {
    for (; value >= 128; value >>= 7U) bytes_ += static_cast<char>(value | 128U);
    bytes_ += static_cast<char>(value);
  }

  std::string bytes_;
};

// CRC-32C, which zlib lacks, masked as TFRecord wants it.
uint32_t checksum(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<uint32_t, 256> remainders{};
    for (uint32_t byte = 0; byte < remainders.size(); ++byte) {
      uint32_t crc = byte;
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0x82f63b78U);
      remainders[byte] = crc;
    }
    return remainders;
  }();
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = table[(crc ^ static_cast<unsigned char>(byte)) & 255U] ^ (crc >> 8U);
  return std::rotr(~crc, 15) + 0xa282ead8U;
}

std::string event(double time, int64_t step, Field what, std::string_view content) {
  Message message;
  message.real(Field::event_wall_time, time).whole(Field::event_step, step).nested(what, content);
  std::string record;
  append_fixed<uint64_t>(record, message.bytes().size());
  append_fixed(record, checksum(record));
  record += message.bytes();
  append_fixed(record, checksum(message.bytes()));
  return record;
}

// As transformers names them, so that its runs and ours share a chart.
std::string tag_of(const std::string& field) {
  if (field.starts_with("eval_")) return "eval/" + field.substr(5);
  if (field == "best_step") return "eval/" + field;
  if (field.ends_with("_bytes")) return "memory/" + field;
  if (field.starts_with("rewards/") || field.starts_with("logps/")) return "train/" + field;
  return field.find('/') == std::string::npos ? "train/" + field : field;
}

// Returns a name that sorts after theirs, whatever the hosts' clocks say: TensorBoard reads files in that order.
// A running TensorBoard can get stuck on a file that vanishes, so each stays, empty, for one more launch.
fs::path retire_earlier_files(const fs::path& directory) {
  auto stamp = static_cast<int64_t>(wall_time());
  for (const fs::path& file : checkpoint::entries_of(directory)) {
    const std::string name = file.filename();
    if (!name.starts_with(name_prefix) || !name.ends_with(name_suffix)) continue;
    stamp = std::max(stamp, checkpoint::parse_count(file.stem().extension().string().substr(1)).value_or(0) + 1);
    if (fs::is_empty(file)) {
      fs::remove(file);
    } else {
      fs::resize_file(file, 0);
    }
  }
  return directory / str(name_prefix, std::setfill('0'), std::setw(10), stamp, name_suffix);
}

}  // namespace

// The start of a session makes a running TensorBoard forget what it read in the earlier files.
EventFile::EventFile(fs::path directory)
    : directory_(std::move(directory)),
      waiting_(event(wall_time(), 0, Field::event_file_version, "brain.Event:2") +
               event(wall_time(), 0, Field::event_session_log,
                     Message().whole(Field::session_status, session_start).bytes())) {}

void EventFile::add(const LogLine& line) {
  Message summary;
  const auto add_scalar = [&](const std::string& field, double value) {
    Message scalar;
    scalar.nested(Field::value_tag, tag_of(field)).real(Field::value_simple_value, static_cast<float>(value));
    summary.nested(Field::summary_value, scalar.bytes());
  };
  const bool is_evaluation = line.is_evaluation();
  for (const auto& [field, value] : line.values) {
    add_scalar(is_evaluation && field == "epoch" ? "eval_epoch" : field, value);
  }
  if (line.is_skipped) add_scalar("skipped", 1);
  waiting_ += event(line.time, line.step, Field::event_summary, summary.bytes());
}

void EventFile::flush() {
  if (file_.empty()) {
    // One level at a time, so that an output_dir that was moved is not made again.
    if (directory_.filename() != events_name) fs::create_directory(directory_.parent_path());
    fs::create_directory(directory_);
    file_ = retire_earlier_files(directory_);
  }
  append_whole(file_, waiting_);
  waiting_.clear();
}

}  // namespace longhaul::rundir
