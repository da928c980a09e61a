#include "data/readers/arrow_row.hpp"

#ifdef LONGHAUL_PARQUET

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>

#include <array>
#include <charconv>
#include <cmath>
#include <exception>
#include <utility>

#include "longhaul/base/error.hpp"

#include "base/utf8.hpp"
#include "data/pictures/base64.hpp"
#include "data/pictures/header.hpp"
#include "data/readers/bytes.hpp"
#include "data/records/fields.hpp"

namespace longhaul::data {
namespace {

class ArrowRow : public RawRow {
 public:
  ArrowRow(Json fields, size_t bytes, std::exception_ptr fault)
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

// Arrow gives every object the fields of all, so those that hold null are left out.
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
    return std::make_shared<const ArrowRow>(json_object_of(members), bytes_, fault);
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

}  // namespace

std::shared_ptr<const RawRow> copy_arrow_row(const arrow::RecordBatch& batch, const std::vector<std::string>& names,
                                             int64_t at, const std::string& file, int64_t row) {
  return RowCopier(file, row).copy(batch, names, at);
}

}  // namespace longhaul::data

#endif
