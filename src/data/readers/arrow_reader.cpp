#include "longhaul/base/error.hpp"

#include "data/readers/formats.hpp"

#ifdef LONGHAUL_PARQUET

#include <arrow/buffer.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/byte_size.h>
#include <arrow/util/io_util.h>

#include <algorithm>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/paths.hpp"
#include "data/readers/arrow_row.hpp"

namespace longhaul::data {
namespace {

// Arrow's stream, which `datasets` writes, or its file format. A batch at a time; those before the position are read
// too.
class ArrowReader : public RecordReader {
 public:
  ArrowReader(const std::filesystem::path& file, ReadPosition from, const Columns& columns, OnRead on_read)
      : name_(file.string()), on_read_(std::move(on_read)), row_(from.offset), at_(from.offset) {
    constexpr std::string_view file_mark = "ARROW1", stream_end("\xFF\xFF\xFF\xFF\0\0\0\0", 8);
    const std::shared_ptr<arrow::io::RandomAccessFile> input = checked(arrow::io::ReadableFile::Open(name_));
    const int64_t size = checked(input->GetSize());
    arrow::ipc::IpcReadOptions options;
    options.use_threads = false;
    if (checked(input->ReadAt(0, std::ssize(file_mark)))->ToString() == file_mark) {
      file_ = checked(arrow::ipc::RecordBatchFileReader::Open(input, options));
    } else {
      // A stream that was cut between two batches would pass for a shorter one.
      const int64_t last = std::max<int64_t>(0, size - std::ssize(stream_end));
      if (checked(input->ReadAt(last, size - last))->ToString() != stream_end) reject("it lacks the mark of its end");
      const auto whole = checked(arrow::io::RandomAccessFile::GetStream(input, 0, size));
      stream_ = checked(arrow::ipc::RecordBatchStreamReader::Open(whole, options));
    }
    fields_ = columns.rename((file_ ? file_->schema() : stream_->schema())->field_names());
  }

  std::optional<RawRecord> next() override {
    while (!batch_ || at_ >= batch_->num_rows()) {
      if (batch_) at_ -= batch_->num_rows();
      batch_ = read_batch();
      if (!batch_ && at_ > 0) refuse(name_, " ends before row ", row_, ", where the reading was to go on");
      if (!batch_) return std::nullopt;
      check(batch_->ValidateFull());  // the file's offsets are used as they are
      on_read_(arrow::util::TotalBufferSize(*batch_));
    }
    ++row_;
    return RawRecord{.line = row_, .row = copy_arrow_row(*batch_, fields_, at_++, name_, row_)};
  }

  ReadPosition position() const override { return {row_, row_ + 1}; }

 private:
  [[noreturn]] void reject(std::string_view why) const {
    refuse("cannot read the Arrow file ", name_,
           ", which may be damaged or cut short: ", why.substr(0, why.find('\n')));
  }

  void check(const arrow::Status& status) const {
    if (status.ok()) return;
    if (const int cause = arrow::internal::ErrnoFromStatus(status); cause != 0) {
      refuse_file(cause, "cannot read ", name_, ": ", std::generic_category().message(cause));
    }
    reject(status.message());
  }

  template <class Value>
  Value checked(arrow::Result<Value> result) const {
    check(result.status());
    return result.MoveValueUnsafe();
  }

  // Null at the end.
  std::shared_ptr<arrow::RecordBatch> read_batch() {
    if (stream_) return checked(stream_->Next());
    return batches_read_ < file_->num_record_batches() ? checked(file_->ReadRecordBatch(batches_read_++)) : nullptr;
  }

  std::string name_;
  OnRead on_read_;
  std::vector<std::string> fields_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> file_;  // or
  std::shared_ptr<arrow::RecordBatchReader> stream_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int batches_read_ = 0;
  int64_t row_, at_;  // the next row, from the start of the file and of the batch
};

}  // namespace

std::unique_ptr<RecordReader> read_arrow(const std::filesystem::path& file, ReadPosition from, const Columns& columns,
                                         const OnRead& on_read) {
  return std::make_unique<ArrowReader>(file, from, columns, on_read);
}

}  // namespace longhaul::data

#else

namespace longhaul::data {

std::unique_ptr<RecordReader> read_arrow(const std::filesystem::path& file, ReadPosition /*from*/,
                                         const Columns& /*columns*/, const OnRead& /*on_read*/) {
  refuse(file.string(),
         " is an Arrow file, and this longhaul was built without Arrow; write the dataset with to_json, ",
         "or build where CMake finds Arrow's Parquet library");
}

}  // namespace longhaul::data

#endif
