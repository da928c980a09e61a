#include "longhaul/base/error.hpp"

#include "data/readers/formats.hpp"

#ifdef LONGHAUL_PARQUET

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <arrow/util/io_util.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/properties.h>

#include <array>
#include <charconv>
#include <cmath>
#include <system_error>
#include <utility>

#include "base/paths.hpp"
#include "data/readers/json_text.hpp"

namespace longhaul::data {
namespace {

constexpr int64_t kBatchRows = 256;
constexpr int64_t kReadBytes = int64_t{1} << 20U;

// Writes Arrow values as JSON. Parquet gives every object the fields of all, so those that hold null are left out.
class JsonWriter {
 public:
  JsonWriter(RawRecord& record, const std::string& file) : out_(record.json), file_(file), row_(record.line) {}

  void member(std::string_view name, const arrow::Array& array, int64_t at, int depth) {
    if (array.IsNull(at)) return;
    append_json_name(out_, name);
    value(array, at, depth);
  }

 private:
  template <class Array>
  static const Array& as(const arrow::Array& array) {
    return static_cast<const Array&>(array);
  }

  void value(const arrow::Array& array, int64_t at, int depth) {
    if (depth > kMaxNesting) refuse(file_, ':', row_, ": nested more than ", kMaxNesting, " levels deep");
    check_record_size(out_.size(), file_, row_);
    if (array.IsNull(at)) {
      out_ += "null";
    } else if (!append_number(array, at) && !append_text(array, at) && !append_nested(array, at, depth + 1)) {
      append_json_string(out_, array.GetScalar(at).ValueOr(arrow::MakeScalar(""))->ToString());  // times, decimals
    }
  }

  template <class Number>
  bool number(Number value) {
    std::array<char, 32> digits{};
    if (std::isfinite(value)) {
      out_.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
    } else {
      out_ += "null";
    }
    return true;
  }

  bool append_number(const arrow::Array& array, int64_t at) {
    using arrow::Type;
    switch (array.type_id()) {
      case Type::BOOL:
        out_ += as<arrow::BooleanArray>(array).Value(at) ? "true" : "false";
        return true;
      case Type::INT8:
        return number(as<arrow::Int8Array>(array).Value(at));
      case Type::INT16:
        return number(as<arrow::Int16Array>(array).Value(at));
      case Type::INT32:
        return number(as<arrow::Int32Array>(array).Value(at));
      case Type::INT64:
        return number(as<arrow::Int64Array>(array).Value(at));
      case Type::UINT8:
        return number(as<arrow::UInt8Array>(array).Value(at));
      case Type::UINT16:
        return number(as<arrow::UInt16Array>(array).Value(at));
      case Type::UINT32:
        return number(as<arrow::UInt32Array>(array).Value(at));
      case Type::UINT64:
        return number(as<arrow::UInt64Array>(array).Value(at));
      case Type::HALF_FLOAT:
        return number(arrow::util::Float16::FromBits(as<arrow::HalfFloatArray>(array).Value(at)).ToFloat());
      case Type::FLOAT:
        return number(as<arrow::FloatArray>(array).Value(at));
      case Type::DOUBLE:
        return number(as<arrow::DoubleArray>(array).Value(at));
      default:
        return false;
    }
  }

  bool text(std::string_view value) {
    check_record_size(out_.size() + value.size(), file_, row_);
    append_json_string(out_, value);
    return true;
  }

  // Some writers do not mark strings as such. Other bytes, such as an image's, are only counted.
  bool bytes(std::string_view value) {
    if (arrow::util::ValidateUTF8(value)) return text(value);
    out_ += str(R"({"bytes":)", value.size(), '}');
    return true;
  }

  bool append_text(const arrow::Array& array, int64_t at) {
    using arrow::Type;
    switch (array.type_id()) {
      case Type::STRING:
        return text(as<arrow::StringArray>(array).GetView(at));
      case Type::LARGE_STRING:
        return text(as<arrow::LargeStringArray>(array).GetView(at));
      case Type::STRING_VIEW:
        return text(as<arrow::StringViewArray>(array).GetView(at));
      case Type::BINARY:
        return bytes(as<arrow::BinaryArray>(array).GetView(at));
      case Type::LARGE_BINARY:
        return bytes(as<arrow::LargeBinaryArray>(array).GetView(at));
      case Type::BINARY_VIEW:
        return bytes(as<arrow::BinaryViewArray>(array).GetView(at));
      case Type::FIXED_SIZE_BINARY:
        return bytes(as<arrow::FixedSizeBinaryArray>(array).GetView(at));
      default:
        return false;
    }
  }

  template <class List>
  bool list(const List& lists, int64_t at, int depth) {
    out_ += '[';
    for (int64_t index = 0; index < lists.value_length(at); ++index) {
      if (index > 0) out_ += ',';
      value(*lists.values(), lists.value_offset(at) + index, depth);
    }
    out_ += ']';
    return true;
  }

  bool object(const arrow::StructArray& objects, int64_t at, int depth) {
    out_ += '{';
    for (int field = 0; field < objects.num_fields(); ++field) {
      member(objects.type()->field(field)->name(), *objects.field(field), at, depth);
    }
    out_ += '}';
    return true;
  }

  bool map(const arrow::MapArray& maps, int64_t at, int depth) {
    out_ += '{';
    for (int64_t index = maps.value_offset(at); index < maps.value_offset(at + 1); ++index) {
      member(maps.keys()->GetScalar(index).ValueOr(arrow::MakeScalar(""))->ToString(), *maps.items(), index, depth);
    }
    out_ += '}';
    return true;
  }

  bool extension(const arrow::ExtensionArray& array, int64_t at, int depth) {
    const arrow::Array& stored = *array.storage();
    if (array.extension_type()->extension_name() == "arrow.json" && stored.type_id() == arrow::Type::STRING) {
      out_ += as<arrow::StringArray>(stored).GetView(at);
    } else {
      value(stored, at, depth);
    }
    return true;
  }

  bool append_nested(const arrow::Array& array, int64_t at, int depth) {
    using arrow::Type;
    switch (array.type_id()) {
      case Type::LIST:
        return list(as<arrow::ListArray>(array), at, depth);
      case Type::LARGE_LIST:
        return list(as<arrow::LargeListArray>(array), at, depth);
      case Type::FIXED_SIZE_LIST:
        return list(as<arrow::FixedSizeListArray>(array), at, depth);
      case Type::STRUCT:
        return object(as<arrow::StructArray>(array), at, depth);
      case Type::MAP:
        return map(as<arrow::MapArray>(array), at, depth);
      case Type::EXTENSION:
        return extension(as<arrow::ExtensionArray>(array), at, depth);
      case Type::DICTIONARY:
        value(*as<arrow::DictionaryArray>(array).dictionary(), as<arrow::DictionaryArray>(array).GetValueIndex(at),
              depth);
        return true;
      default:
        return false;
    }
  }

  std::string& out_;
  const std::string& file_;
  int64_t row_;
};

// Decodes a batch of rows at a time, from the row group that holds the position on.
class ParquetReader : public RecordReader {
 public:
  ParquetReader(const std::filesystem::path& file, ReadPosition from, const Columns& columns)
      : name_(file.string()), row_(from.offset) {
    arrow::util::InitializeUTF8();
    guarded([&] {
      open();
      std::shared_ptr<arrow::Schema> schema;
      PARQUET_THROW_NOT_OK(file_->GetSchema(&schema));
      fields_ = schema->field_names();
    });
    fields_ = columns.rename(fields_);
    const std::shared_ptr<parquet::FileMetaData> metadata = file_->parquet_reader()->metadata();
    groups_ = metadata->num_row_groups();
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
    RawRecord record{"{", ++row_};
    JsonWriter writer(record, name_);
    for (int field = 0; field < batch_->num_columns(); ++field) {
      if (!fields_[field].empty()) writer.member(fields_[field], *batch_->column(field), at_, 1);
    }
    record.json += '}';
    ++at_;
    return record;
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
    } else {
      batches_.reset();
    }
  }

  std::string name_;
  std::vector<std::string> fields_;
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int groups_ = 0, group_ = 0;  // `group_` is the next to open
  int64_t row_, at_ = 0;        // the next row, from the start of the file and of the batch
};

}  // namespace

std::unique_ptr<RecordReader> read_parquet(const std::filesystem::path& file, ReadPosition from,
                                           const Columns& columns) {
  return std::make_unique<ParquetReader>(file, from, columns);
}

}  // namespace longhaul::data

#else

namespace longhaul::data {

std::unique_ptr<RecordReader> read_parquet(const std::filesystem::path& file, ReadPosition /*from*/,
                                           const Columns& /*columns*/) {
  refuse(file.string(), " is a Parquet file, and this longhaul was built without Arrow; convert the file to JSON ",
         "Lines, or build where CMake finds Arrow's Parquet library");
}

}  // namespace longhaul::data

#endif
