#include "longhaul/base/error.hpp"

#include "data/readers/formats.hpp"

#ifdef LONGHAUL_PARQUET

#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/io_util.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/properties.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/paths.hpp"
#include "data/readers/arrow_row.hpp"

namespace longhaul::data {
namespace {

constexpr int64_t kBatchRows = 256;
constexpr int64_t kReadBytes = int64_t{1} << 20U;

// Decodes a batch of rows at a time, from the row group that holds the position on.
class ParquetReader : public RecordReader {
 public:
  ParquetReader(const std::filesystem::path& file, ReadPosition from, const Columns& columns, OnRead on_read)
      : name_(file.string()), on_read_(std::move(on_read)), row_(from.offset) {
    guarded([&] {
      open();
      std::shared_ptr<arrow::Schema> schema;
      PARQUET_THROW_NOT_OK(file_->GetSchema(&schema));
      fields_ = schema->field_names();
    });
    fields_ = columns.rename(fields_);
    const std::shared_ptr<parquet::FileMetaData> metadata = file_->parquet_reader()->metadata();
    groups_ = metadata->num_row_groups();
    row_bytes_ = static_cast<double>(std::filesystem::file_size(file)) /
                 static_cast<double>(std::max<int64_t>(1, metadata->num_rows()));
    for (at_ = row_; group_ < groups_ && at_ >= metadata->RowGroup(group_)->num_rows(); ++group_) {
      at_ -= metadata->RowGroup(group_)->num_rows();
    }
    if (group_ == groups_ && at_ > 0) refuse(name_, " ends before row ", row_, ", where the reading was to go on");
  }

  std::optional<RawRecord> next() override {
    while (!batch_ || at_ >= batch_->num_rows()) {
      if (batch_) at_ -= batch_->num_rows();
      batch_.reset();
      if (!batches_ && group_ == groups_) return std::nullopt;
      guarded([&] { read_batch(); });
    }
    ++row_;
    return RawRecord{.line = row_, .row = copy_arrow_row(*batch_, fields_, at_++, name_, row_)};
  }

  ReadPosition position() const override { return {row_, row_ + 1}; }

 private:
  template <class Action>
  void guarded(const Action& action) const {
    try {
      action();
    } catch (const parquet::ParquetException& error) {
      const auto* system = dynamic_cast<const parquet::ParquetStatusException*>(&error);
      if (const int cause = system != nullptr ? arrow::internal::ErrnoFromStatus(system->status()) : 0; cause != 0) {
        refuse_file(cause, "cannot read ", name_, ": ", std::generic_category().message(cause));
      }
      const std::string_view why = error.what();
      refuse("cannot read the Parquet file ", name_,
             ", which may be damaged or cut short: ", why.substr(0, why.find('\n')));
    }
  }

  void open() {
    parquet::ReaderProperties reading;
    reading.enable_buffered_stream();
    reading.set_buffer_size(kReadBytes);
    reading.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties decoding(/*use_threads=*/false);
    decoding.set_batch_size(kBatchRows);
    decoding.set_pre_buffer(false);
    decoding.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    PARQUET_THROW_NOT_OK(builder.OpenFile(name_, /*memory_map=*/false, reading));
    PARQUET_THROW_NOT_OK(builder.properties(decoding)->Build(&file_));
  }

  // Leaves no batch at the end of a row group.
  void read_batch() {
    if (!batches_) {
      PARQUET_ASSIGN_OR_THROW(batches_, file_->GetRecordBatchReader({group_++}));
    }
    PARQUET_THROW_NOT_OK(batches_->ReadNext(&batch_));
    if (batch_) {
      PARQUET_THROW_NOT_OK(batch_->Validate());
      on_read_(static_cast<int64_t>(row_bytes_ * static_cast<double>(batch_->num_rows())));
    } else {
      batches_.reset();
    }
  }

  std::string name_;
  OnRead on_read_;
  double row_bytes_ = 0;  // on average
  std::vector<std::string> fields_;
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int groups_ = 0, group_ = 0;  // `group_` is the next to open
  int64_t row_, at_ = 0;        // the next row, from the start of the file and of the batch
};

}  // namespace

std::unique_ptr<RecordReader> read_parquet(const std::filesystem::path& file, ReadPosition from, const Columns& columns,
                                           const OnRead& on_read) {
  return std::make_unique<ParquetReader>(file, from, columns, on_read);
}

}  // namespace longhaul::data

#else

namespace longhaul::data {

std::unique_ptr<RecordReader> read_parquet(const std::filesystem::path& file, ReadPosition /*from*/,
                                           const Columns& /*columns*/, const OnRead& /*on_read*/) {
  refuse(file.string(), " is a Parquet file, and this longhaul was built without Arrow; convert the file to JSON ",
         "Lines, or build where CMake finds Arrow's Parquet library");
}

}  // namespace longhaul::data

#endif
