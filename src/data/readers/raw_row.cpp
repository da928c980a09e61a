#include "data/readers/raw_row.hpp"

#include <set>
#include <utility>

#include "longhaul/data/record.hpp"

#include "base/utf8.hpp"
#include "data/readers/list_cell.hpp"
#include "data/readers/table_row.hpp"

namespace longhaul::data {
namespace {

// TRL's prompt and completion may be lists of messages.
bool starts_messages(std::string_view cell) {
  if (!cell.starts_with("[{\"") && !cell.starts_with("[{'")) return false;
  return cell.substr(3).starts_with("role") || cell.substr(3).starts_with("content");
}

// A chosen or rejected answer may also be one message, and either may be in ShareGPT's form.
bool starts_answer_messages(std::string_view cell) {
  if (cell.starts_with('[')) cell.remove_prefix(1);
  if (!cell.starts_with("{\"") && !cell.starts_with("{'")) return false;
  const auto has_key = [&](const char* key) {
    return cell.find(str(cell[1], key, cell[1], ':')) != std::string_view::npos;
  };
  return (has_key("role") && (has_key("content") || has_key("tool_calls"))) || (has_key("from") && has_key("value"));
}

bool takes_list(const Column& column, std::string_view cell) {
  static const std::set<std::string_view> answers{"chosen", "chosen_response", "rejected", "rejected_response"};
  if (answers.contains(column.name)) return starts_answer_messages(cell);
  return column.kind == ColumnKind::list || (column.kind == ColumnKind::unused && cell == "[]") ||
         ((column.name == "prompt" || column.name == "completion") && starts_messages(cell));
}

bool is_absent_list(const std::string& cell) {
  static const std::set<std::string> kAbsent{"", "nan", "none", "null", "na"};
  return is_blank_cell(cell) || (cell.size() <= 4 && kAbsent.contains(plain_name(cell)));
}

class CellRow : public RawRow {
 public:
  CellRow(std::shared_ptr<const std::vector<Column>> columns, std::vector<std::string> cells)
      : columns_(std::move(columns)), cells_(std::move(cells)) {}

  Json fields() const override {
    std::vector<JsonMember> members;
    members.reserve(cells_.size());
    for (size_t at = 0; at < cells_.size(); ++at) {
      const Column& column = (*columns_)[at];
      const std::string& cell = cells_[at];
      if (column.name.empty() || (column.kind == ColumnKind::list && is_absent_list(cell))) continue;
      require_utf8(column.name);
      require_utf8(cell);
      Json list = takes_list(column, cell) ? list_in_cell(cell) : Json();
      members.emplace_back(column.name, list.is_null() ? Json(cell) : std::move(list));
    }
    return json_object_of(members);
  }

  size_t bytes() const override {
    size_t total = 0;
    for (const std::string& cell : cells_) total += sizeof(std::string) + cell.size();
    return total;
  }

 private:
  std::shared_ptr<const std::vector<Column>> columns_;
  std::vector<std::string> cells_;
};

class DerivedRow : public RawRow {
 public:
  explicit DerivedRow(Json fields) : fields_(std::move(fields)) {}

  Json fields() const override { return fields_; }
  size_t bytes() const override { return 0; }  // the record that it comes from has been counted

 private:
  Json fields_;
};

}  // namespace

RawRecord with_fields(const RawRecord& raw, Json fields) {
  return {.line = raw.line, .row = std::make_shared<const DerivedRow>(std::move(fields)), .file = raw.file};
}

size_t RawRecord::bytes() const { return row ? row->bytes() : json.size(); }

ColumnKind column_kind(std::string_view name) {
  static const std::set<std::string_view> texts{
      "text",   "content",    "system",  "system_prompt", "instruction", "input",           "output",
      "query",  "prompt",     "problem", "question",      "completion",  "response",        "solution",
      "answer", "answer_key", "target",  "chosen",        "rejected",    "chosen_response", "rejected_response"};
  static const std::set<std::string_view> lists{"messages",          "conversations",   "conversation",
                                                "history",           "tools",           "functions",
                                                "input_ids",         "labels",          "loss_scale",
                                                "attention_mask",    "answers",         "targets",
                                                "rejected_messages", "rejected_tools",  "rejected_images",
                                                "chosen_input_ids",  "chosen_labels",   "rejected_input_ids",
                                                "rejected_labels",   "chosen_messages", "chosen_tools",
                                                "chosen_images"};
  if (texts.contains(name)) return ColumnKind::text;
  return lists.contains(name) ? ColumnKind::list : ColumnKind::unused;
}

std::shared_ptr<const RawRow> row_of_cells(std::shared_ptr<const std::vector<Column>> columns,
                                           std::vector<std::string> cells) {
  return std::make_shared<const CellRow>(std::move(columns), std::move(cells));
}

void require_utf8(std::string_view text) {
  if (first_invalid_byte(text)) throw BadRecord("not UTF-8", "save the file as UTF-8");
}

}  // namespace longhaul::data
