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
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/properties.h>

#include <array>
#include <charconv>
#include <cmath>
#include <exception>
#include <system_error>
#include <utility>

#include "base/paths.hpp"
#include "base/utf8.hpp"
#include "data/pictures/base64.hpp"
#include "data/pictures/header.hpp"
#include "data/readers/raw_row.hpp"
#include "data/records/fields.hpp"

namespace longhaul::data {
namespace {

constexpr int64_t kBatchRows = 256;
constexpr int64_t kReadBytes = int64_t{1} << 20U;

class ParquetRow : public RawRow {
 public:
  ParquetRow(Json fields, size_t bytes, std::exception_ptr fault)
      : fields_(std::move(fields)), bytes_(bytes), fault_(std::move(fault)) {}

  Json fields() const override {
    if (fault_) std::rethrow_exception(fault_);
    return fields_;
  }

  size_t bytes() const override { return bytes_; }

 private:
  Json fields_;
  size_t bytes_;
  std::exception_ptr fault_;
};

// Copies one row out of a batch, which a shuffle buffer could not afford to keep. Parquet gives every object the fields
// of all, so those that hold null are left out.
class RowCopier {
 public:
  RowCopier(const std::string& file, int64_t row) : file_(file), row_(row) {}

  std::shared_ptr<const RawRow> copy(const arrow::RecordBatch& batch, const std::vector<std::string>& names,
                                     int64_t at) {
    std::vector<JsonMember> members;
    std::exception_ptr fault;
    try {
      for (int field = 0; field < batch.num_columns(); ++field) {
        if (!names[field].empty()) add_member(members, names[field], *batch.column(field), at, 1);
      }
    } catch (const BadRecord&) {
      fault = std::current_exception();
    }
    return std::make_shared<const ParquetRow>(json_object_of(members), bytes_, fault);
  }

 private:
  static constexpr size_t kBytesOfValue = 4;  // about what a number takes as text

  template <class Array>
  static const Array& as(const arrow::Array& array) {
    return static_cast<const Array&>(array);
  }

  static std::string printed(const arrow::Array& array, int64_t at) {
    return array.GetScalar(at).ValueOr(arrow::MakeScalar(""))->ToString();
  }

  void count(size_t bytes) { check_record_size(bytes_ += bytes, file_, row_); }

  void add_member(std::vector<JsonMember>& members, const std::string& name, const arrow::Array& array, int64_t at,
                  int depth) {
    if (array.IsNull(at)) return;
    count(name.size());
    require_utf8(name);
    members.emplace_back(name, value(array, at, depth));
  }

  Json value(const arrow::Array& array, int64_t at, int depth) {
    using arrow::Type;
    if (depth > kMaxNesting) refuse(file_, ':', row_, ": nested more than ", kMaxNesting, " levels deep");
    count(kBytesOfValue);
    if (array.IsNull(at)) return nullptr;
    switch (array.type_id()) {
      case Type::BOOL:
        return as<arrow::BooleanArray>(array).Value(at);
      case Type::INT8:
        return as<arrow::Int8Array>(array).Value(at);
      case Type::INT16:
        return as<arrow::Int16Array>(array).Value(at);
      case Type::INT32:
        return as<arrow::Int32Array>(array).Value(at);
      case Type::INT64:
        return as<arrow::Int64Array>(array).Value(at);
      case Type::UINT8:
        return as<arrow::UInt8Array>(array).Value(at);
      case Type::UINT16:
        return as<arrow::UInt16Array>(array).Value(at);
      case Type::UINT32:
        return as<arrow::UInt32Array>(array).Value(at);
      case Type::UINT64:
        return as<arrow::UInt64Array>(array).Value(at);
      case Type::HALF_FLOAT:
        return real(arrow::util::Float16::FromBits(as<arrow::HalfFloatArray>(array).Value(at)).ToFloat());
      case Type::FLOAT:
        return real(as<arrow::FloatArray>(array).Value(at));
      case Type::DOUBLE:
        return real(as<arrow::DoubleArray>(array).Value(at));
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
      case Type::LIST:
        return list(as<arrow::ListArray>(array), at, depth + 1);
      case Type::LARGE_LIST:
        return list(as<arrow::LargeListArray>(array), at, depth + 1);
      case Type::FIXED_SIZE_LIST:
        return list(as<arrow::FixedSizeListArray>(array), at, depth + 1);
      case Type::STRUCT:
        return object(as<arrow::StructArray>(array), at, depth + 1);
      case Type::MAP:
        return map(as<arrow::MapArray>(array), at, depth + 1);
      case Type::EXTENSION:
        return extension(as<arrow::ExtensionArray>(array), at, depth + 1);
      case Type::DICTIONARY:
        return entry(as<arrow::DictionaryArray>(array), at, depth + 1);
      default:
        return text(printed(array, at));  // times, decimals
    }
  }

  // A column of whole numbers becomes one of reals when a single value is missing or is a real.
  static Json real(double number) {
    if (!std::isfinite(number)) return nullptr;
    return number == std::trunc(number) && std::abs(number) < 0x1p53 ? Json(static_cast<int64_t>(number))
                                                                     : Json(number);
  }

  // By its shortest digits, so that 0.1 stays 0.1 when a template prints it.
  static Json real(float number) {
    std::array<char, 32> digits{};
    double widened = number;
    std::from_chars(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr, widened);
    return real(widened);
  }

  Json text(std::string_view content) {
    count(content.size());
    require_utf8(content);
    return content;
  }

  // Some writers do not mark strings as such. Other bytes than theirs or a picture's are only counted.
  Json bytes(std::string_view content) {
    if (pictures::codec_of(content)) return Json{{"bytes", text(pictures::to_base64(content))}};
    return first_invalid_byte(content) ? Json{{"bytes", content.size()}} : text(content);
  }

  template <class List>
  Json list(const List& lists, int64_t at, int depth) {
    Json items = Json::array();
    for (int64_t index = 0; index < lists.value_length(at); ++index) {
      items.push_back(value(*lists.values(), lists.value_offset(at) + index, depth));
    }
    return items;
  }

  Json object(const arrow::StructArray& objects, int64_t at, int depth) {
    std::vector<JsonMember> members;
    for (int field = 0; field < objects.num_fields(); ++field) {
      add_member(members, objects.type()->field(field)->name(), *objects.field(field), at, depth);
    }
    return json_object_of(members);
  }

  Json map(const arrow::MapArray& maps, int64_t at, int depth) {
    std::vector<JsonMember> members;
    for (int64_t index = maps.value_offset(at); index < maps.value_offset(at + 1); ++index) {
      add_member(members, printed(*maps.keys(), index), *maps.items(), index, depth);
    }
    return json_object_of(members);
  }

  Json extension(const arrow::ExtensionArray& array, int64_t at, int depth) {
    Json stored = value(*array.storage(), at, depth);
    return array.extension_type()->extension_name() == "arrow.json" ? records::unquoted(stored, "") : std::move(stored);
  }

  Json entry(const arrow::DictionaryArray& array, int64_t at, int depth) {
    return value(*array.dictionary(), array.GetValueIndex(at), depth);
  }

  const std::string& file_;
  int64_t row_;
  size_t bytes_ = 0;
};

// Decodes a batch of rows at a time, from the row group that holds the position on.
class ParquetReader : public RecordReader {
 public:
  ParquetReader(const std::filesystem::path& file, ReadPosition from, const Columns& columns)
      : name_(file.string()), row_(from.offset) {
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
    ++row_;
    return RawRecord{.line = row_, .row = RowCopier(name_, row_).copy(*batch_, fields_, at_++)};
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
